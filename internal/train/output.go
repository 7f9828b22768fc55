package train

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/modelfile"
)

const jobFile = "job.yaml"

// An output is a model folder that one run has to itself. The run works in a
// locked folder inside it, so that publishing is a matter of renames.
type output struct {
	dir, work, staging string
	lock               *os.File
	created            bool
}

func claim(dir string, force bool) (*output, error) {
	if err := modelfile.CheckReplaceable(dir); err != nil {
		return nil, fmt.Errorf("--out %s: %w", dir, err)
	}
	for _, f := range []struct{ name, what string }{{modelfile.ManifestName, "a model"}, {jobFile, "a " + jobFile}} {
		if _, err := os.Lstat(filepath.Join(dir, f.name)); err == nil && !force {
			return nil, fmt.Errorf("%s already holds %s; choose another --out, or replace it with --force", dir, f.what)
		}
	}
	_, err := os.Stat(dir)
	o := &output{dir: dir, work: filepath.Join(dir, ".training"), created: err != nil}
	if err = os.MkdirAll(o.work, 0o777); err == nil {
		o.lock, err = os.Open(o.work)
	}
	if err != nil {
		return nil, fmt.Errorf("--out: %w", err)
	}
	// Other errors come from file systems that have no locks.
	if err := unix.Flock(int(o.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("another run is training into %s", dir), o.lock.Close())
	}
	// A run that was killed leaves its staging folder behind.
	o.staging = filepath.Join(o.work, "model")
	if err := errors.Join(os.RemoveAll(o.staging), os.Mkdir(o.staging, 0o777)); err != nil {
		return nil, errors.Join(err, o.lock.Close())
	}
	return o, nil
}

func (o *output) publish(j *job.Job) error {
	text, err := j.Marshal()
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(o.staging, jobFile), text, 0o666); err != nil {
		return err
	}
	return modelfile.Move(o.staging, o.dir)
}

// release tidies up as well as it can; the next claim does the rest.
func (o *output) release() {
	_ = os.RemoveAll(o.work)
	if o.created {
		_ = os.Remove(o.dir) // fails unless it is empty
	}
	_ = o.lock.Close()
}
