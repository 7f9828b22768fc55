//go:build !linux

package tick

import (
	"context"
	"time"
)

func everyByFile(context.Context, time.Duration, func()) bool { return false }
