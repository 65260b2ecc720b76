//go:build !linux

package shop

import "errors"

// FillDisk needs Linux, where one process can set another's limits.
func FillDisk(int) (free func() error, err error) { return nil, errors.ErrUnsupported }
