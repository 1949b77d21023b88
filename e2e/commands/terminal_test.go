package commands_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/creack/pty"

	"github.com/cistern-storage/cistern/internal/testbed/program"
)

const ctrlC = "\x03"

// terminal is a command that believes a person is watching.
type terminal struct {
	laptop
	cmd      *exec.Cmd
	keyboard *os.File
	screen   string
}

func (l laptop) inTerminal(script string) terminal {
	l.t.Helper()
	screen, err := os.Create(filepath.Join(l.t.TempDir(), "screen"))
	must(l.t, err)
	cmd := l.command("exec env " + script)
	keyboard, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 120})
	must(l.t, err)
	l.t.Cleanup(func() { _ = errors.Join(keyboard.Close(), screen.Close()) })
	go func() { _, _ = io.Copy(screen, keyboard) }()
	return terminal{l, cmd, keyboard, screen.Name()}
}

// after waits until the screen has shown a pattern, and then types.
func (t terminal) after(pattern, keys string) {
	t.t.Helper()
	must(t.t, program.Poll(t.t.Context(), func(context.Context) error {
		shown, err := os.ReadFile(t.screen)
		if mismatch := matches(string(shown), []string{pattern}); mismatch != nil {
			return errors.Join(err, mismatch, errors.New(string(shown)))
		}
		return nil
	}))
	if keys != "" {
		_, err := t.keyboard.WriteString(keys)
		must(t.t, err)
	}
}

func (t terminal) exits(status int, pattern string) {
	t.t.Helper()
	t.after(pattern, "")
	if err := t.cmd.Wait(); t.cmd.ProcessState.ExitCode() != status {
		t.t.Errorf("it ended with %v, want status %d", err, status)
	}
}

func testTerminal(l laptop) {
	creation := l.inTerminal("CISTERN_PASSPHRASE= cistern volume init --prefix second")
	creation.after("Passphrase: ", "one\n")
	creation.after("Once more: ", "two\n")
	creation.exits(1, "differ")

	prompt := l.inTerminal("CISTERN_PASSPHRASE= cistern volume list")
	prompt.after("Passphrase: ", ctrlC)
	prompt.exits(1, "interrupted")

	// The limit makes the backup last for minutes, unless it is interrupted.
	l.scribble("disk", 0, 8*mib)
	backup := l.inTerminal("CISTERN_PASSPHRASE= cistern volume backup disk db/one --bandwidth-limit 32KiB")
	backup.after("Passphrase: ", "open sesame\n")
	backup.after(`Backing up \[`, ctrlC)
	backup.exits(1, "cistern: interrupted: earlier backups are untouched")
	l.run("cistern volume list -o json", `\A\[\]\n\z`)
	l.inTerminal("cistern volume backup disk db/one").exits(0, "Backed up db/one")

	for target, pattern := range map[string]string{"disk": "disk is now incomplete", "new": "nothing was written to new"} {
		restore := l.inTerminal("cistern volume restore db/one " + target + " --overwrite --bandwidth-limit 512KiB")
		restore.after(`Restoring \[.*\] .* of 8.0 MiB`, ctrlC)
		restore.exits(1, "cistern: interrupted: "+pattern)
	}
	l.run("test ! -e new && ! ls -A | grep partial")
}

func testInterruptedExportLeavesNothing(l laptop) {
	l.scribble("disk", 0, 8*mib)
	before := l.contents()
	export := l.inTerminal("cistern volume export disk out --bandwidth-limit 32KiB")
	export.after(`Exporting \[.*\] .* of 8.0 MiB, .*B/s, .* left`, ctrlC)
	export.exits(1, "cistern: .*interrupt")
	for upload := range l.server.Client.ListIncompleteUploads(l.t.Context(), l.bucket, "out", true) {
		l.t.Errorf("an upload is left: %+v", upload)
	}
	if after := l.contents(); after != before {
		l.t.Errorf("the bucket now holds\n%s", after)
	}
}
