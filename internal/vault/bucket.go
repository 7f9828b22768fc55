package vault

import (
	"context"
	"fmt"
)

func openBucket(_ context.Context, location string) (Vault, error) {
	return nil, fmt.Errorf("%s: this program was built without a driver for such URLs", location)
}
