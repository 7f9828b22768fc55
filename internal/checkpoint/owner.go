package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/vault"
)

const (
	ownerFile     = "gradmesh-job"
	maxOwnerBytes = 4096
)

// Owner returns the job that has claimed a vault, or nothing.
func Owner(ctx context.Context, v vault.Vault) (string, error) {
	r, err := v.Open(ctx, ownerFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer r.Close()
	text, err := io.ReadAll(io.LimitReader(r, maxOwnerBytes))
	return strings.TrimSuffix(string(text), "\n"), err
}

// Claim marks a vault as one job's. A vault has no exclusive way to create a
// file, so of two that claim at the same moment, one may find out only when it
// claims again.
func Claim(ctx context.Context, v vault.Vault, job string) error {
	owner, err := Owner(ctx, v)
	if err == nil && owner == "" && job != "" {
		if err = vault.WriteFile(ctx, v, ownerFile, []byte(job+"\n")); err == nil {
			owner, err = Owner(ctx, v)
		}
	}
	if err == nil && owner != job {
		err = fmt.Errorf("%w: the checkpoints in %s are those of job %q, not of %q", param.ErrConflict, v, owner, job)
	}
	return err
}

// Adopt marks a vault as one job's, whoever's it was, for a caller that has checked what is in it.
func Adopt(ctx context.Context, v vault.Vault, job string) error {
	return vault.WriteFile(ctx, v, ownerFile, []byte(job+"\n"))
}
