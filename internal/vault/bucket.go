package vault

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"gocloud.dev/blob"
)

// A bucket is a vault in S3, where an object appears whole by itself.
type bucket struct {
	client *blob.Bucket
	url    URL // its key is empty, or ends with a slash
}

func openBucket(ctx context.Context, location string) (Vault, error) {
	u, err := ParseURL(location)
	if err != nil {
		return nil, err
	}
	if u.Key = strings.Trim(u.Key, "/"); u.Key != "" {
		u.Key += "/"
	}
	client, err := connect(ctx, u)
	if err != nil {
		return nil, err
	}
	return &bucket{client, u}, nil
}

// clients stay open, so that files share their connections and credentials.
var clients sync.Map

func connect(ctx context.Context, u URL) (*blob.Bucket, error) {
	if !blob.DefaultURLMux().ValidBucketScheme("s3") {
		return nil, fmt.Errorf(`%s: this program has no S3 driver; the gradmesh command has, and a Go program gets it with import _ "gocloud.dev/blob/s3blob"`, u)
	}
	name := u.forDriver()
	client, ok := clients.Load(name)
	if !ok {
		opened, err := blob.OpenBucket(ctx, name)
		if err != nil {
			return nil, failure("open", u, err)
		}
		client, _ = clients.LoadOrStore(name, opened)
	}
	return client.(*blob.Bucket), nil
}

func (b *bucket) String() string { return b.url.At(strings.TrimSuffix(b.url.Key, "/")).String() }
func (b *bucket) Close() error   { return nil }

func (b *bucket) at(name string) URL { return b.url.At(b.url.Key + name) }

func (b *bucket) Create(ctx context.Context, name string) (Writer, error) {
	if err := errors.Join(checkName("create", name), ctx.Err()); err != nil {
		return nil, err
	}
	return startUpload(ctx, b.client, b.at(name)), nil
}

func (b *bucket) Open(ctx context.Context, name string) (Reader, error) {
	if err := checkName("open", name); err != nil {
		return nil, err
	}
	return startDownload(ctx, b.client, b.at(name), 0, -1)
}

func (b *bucket) List(ctx context.Context, prefix string) ([]string, error) {
	names, err := Keys(ctx, b.at(prefix))
	for i := range names {
		names[i] = names[i][len(b.url.Key):]
	}
	return names, err
}

// Keys returns the keys that start with that of u, sorted, but for those that stand for folders.
func Keys(ctx context.Context, u URL) (keys []string, err error) {
	client, err := connect(ctx, u)
	if err != nil {
		return nil, err
	}
	w := newWatch(ctx)
	defer w.end(nil)
	for token := blob.FirstPageToken; len(token) > 0; {
		var page []*blob.ListObject
		if err := w.over(patience, func() (err error) {
			page, token, err = client.ListPage(w.ctx, token, 1000, &blob.ListOptions{Prefix: u.Key})
			return err
		}); err != nil {
			return nil, failure("list", u, err)
		}
		for _, o := range page {
			if strings.HasPrefix(o.Key, u.Key) && !strings.HasSuffix(o.Key, "/") {
				keys = append(keys, o.Key)
			}
		}
	}
	slices.Sort(keys)
	return keys, nil
}

func (b *bucket) Remove(ctx context.Context, name string) error {
	if err := checkName("remove", name); err != nil {
		return err
	}
	u, w := b.at(name), newWatch(ctx)
	defer w.end(nil)
	err := failure("remove", u, w.over(patience, func() error { return b.client.Delete(w.ctx, u.Key) }))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// patience is how long a server may keep us waiting. The SDK sets no limit.
var patience = time.Minute

// A watch ends a context when one of the calls that use it takes too long.
type watch struct {
	ctx context.Context
	end context.CancelCauseFunc
}

func newWatch(ctx context.Context) (w watch) {
	w.ctx, w.end = context.WithCancelCause(ctx)
	return w
}

func (w watch) over(limit time.Duration, call func() error) error {
	defer time.AfterFunc(limit, func() { w.end(fmt.Errorf("the server made no progress for %v", limit)) }).Stop()
	err := call()
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}

// A refusal is the server's answer, as the SDK has it.
type refusal interface {
	error
	ErrorCode() string
	ErrorMessage() string
}

// failure keeps the cause of an error, and drops the layers that the libraries have put around it.
func failure(op string, u URL, err error) error {
	if err == nil {
		return nil
	}
	if r, ok := errors.AsType[refusal](err); ok {
		// The driver's own code for a missing key is also that for a missing bucket.
		switch code := r.ErrorCode(); code {
		case "NoSuchKey", "NotFound":
			err = fs.ErrNotExist
		default:
			err = errors.New(strings.TrimSuffix(code+": "+r.ErrorMessage(), ": "))
		}
	} else if strings.Contains(err.Error(), "get credentials") {
		err = fmt.Errorf("no credentials: set $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY, or add ?anonymous=true for a public bucket (%w)", err)
	} else if cause, ok := errors.AsType[*net.OpError](err); ok {
		err = cause
	}
	return &fs.PathError{Op: op, Path: u.String(), Err: err}
}
