// Package etcd runs the etcd that a job embeds when it is given none.
package etcd

import (
	_ "go.etcd.io/etcd/client/v3"       // for package cluster
	_ "go.etcd.io/etcd/server/v3/embed" // the server
	_ "gocloud.dev/blob/s3blob"         // for package vault
)
