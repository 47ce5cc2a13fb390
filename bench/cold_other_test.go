//go:build !linux

package bench

import "testing"

func chill(b *testing.B, _ string) { b.Skip("only Linux can drop one file from the page cache") }
