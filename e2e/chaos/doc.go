// Package chaos makes seeded random changes to a real stack while its parts
// are killed, stalled and cut off, and then checks that nothing leaked or was
// lost. The seed fixes the choices, not the timing, so runs are alike but not equal.
package chaos
