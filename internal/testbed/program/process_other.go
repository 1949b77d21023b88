//go:build !linux

package program

import "syscall"

// childAttributes leaves the child in the parent's process group: with no
// signal on a parent's death, that is what lets Ctrl-C end both.
func childAttributes() *syscall.SysProcAttr { return nil }
