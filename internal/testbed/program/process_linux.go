package program

import "syscall"

// childAttributes gives the child a process group of its own, so that a
// terminal's Ctrl-C reaches only the parent, which then cleans up in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
