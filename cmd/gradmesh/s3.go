package main

// Package vault opens s3:// URLs only in a program that links their driver.
import _ "gocloud.dev/blob/s3blob"
