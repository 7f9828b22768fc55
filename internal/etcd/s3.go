package etcd

import _ "gocloud.dev/blob/s3blob" // for package vault
