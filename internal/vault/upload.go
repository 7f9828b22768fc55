package vault

import (
	"context"
	"io"
	"io/fs"
	"time"

	"gocloud.dev/blob"
)

const (
	// An object has at most 10,000 parts. An upload holds one more than it has on
	// their way, and its first 16 MiB.
	partBytes   = 8 << 20
	partsAtOnce = 3
	// abortTime is what an upload gets to take back its parts.
	abortTime = 5 * time.Second
)

// An upload feeds the driver through a pipe. The driver's own writer can be aborted
// only through its context, and then cannot tell the server to drop the parts.
type upload struct {
	ctx   context.Context
	url   URL
	pipe  *io.PipeWriter
	watch watch
	done  chan struct{}
	err   error // set before done is closed
}

func startUpload(ctx context.Context, client *blob.Bucket, to URL) *upload {
	r, w := io.Pipe()
	u := &upload{ctx: ctx, url: to, pipe: w, watch: newWatch(context.WithoutCancel(ctx)), done: make(chan struct{})}
	stop := context.AfterFunc(ctx, u.Abort)
	go func() {
		defer close(u.done)
		defer stop()
		u.err = client.Upload(u.watch.ctx, to.Key, r, &blob.WriterOptions{
			ContentType: "application/octet-stream", BufferSize: partBytes, MaxConcurrency: partsAtOnce,
		})
		r.CloseWithError(u.err)
	}()
	return u
}

func (u *upload) Write(b []byte) (n int, err error) {
	for n < len(b) && err == nil {
		err = u.watch.over(patience, func() error {
			more, err := u.pipe.Write(b[n:min(len(b), n+partBytes)])
			n += more
			return err
		})
	}
	return n, u.failure(err)
}

func (u *upload) Commit() error {
	defer u.Abort()
	if err := u.ctx.Err(); err != nil {
		return err
	}
	_ = u.pipe.Close() // cannot fail
	// A server may take minutes to join the parts.
	return u.failure(u.watch.over(5*patience, u.wait))
}

func (u *upload) Abort() {
	u.pipe.CloseWithError(fs.ErrClosed)
	_ = u.watch.over(abortTime, u.wait) // if parts stay, they are no file
	u.watch.end(fs.ErrClosed)
}

func (u *upload) wait() error {
	<-u.done
	return u.err
}

func (u *upload) failure(err error) error {
	if err != nil && u.ctx.Err() != nil {
		return u.ctx.Err()
	}
	return failure("write", u.url, err)
}
