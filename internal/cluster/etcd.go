package cluster

import (
	"fmt"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

func dial(u URL, _ wire.Security) (backend, error) {
	return nil, fmt.Errorf("%w: %v", param.ErrUnsupported, u)
}
