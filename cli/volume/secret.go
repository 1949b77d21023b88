package volume

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cistern-storage/cistern/internal/passphrase"
)

// maxPassphraseFile catches a disk image named by mistake.
const maxPassphraseFile = 1 << 20

// passphraseSource is the three places where one passphrase may be.
type passphraseSource struct {
	flag, file string
	variable   string
	prompt     string
	// confirm asks twice at the prompt, for a passphrase that is being chosen.
	confirm bool
}

func (s *settings) passphrase() passphraseSource {
	return passphraseSource{flag: "--passphrase-file", file: s.passphraseFile, variable: "CISTERN_PASSPHRASE", prompt: "Passphrase"}
}

func (p passphraseSource) read(cmd *cobra.Command) (string, error) {
	var saved []byte
	var where string
	var err error
	switch {
	case p.file != "":
		where = p.flag + " " + p.file
		saved, err = readSmallFile(p.file)
	case os.Getenv(p.variable) != "":
		where, saved = p.variable, []byte(os.Getenv(p.variable))
	case cmd.InOrStdin() == os.Stdin && term.IsTerminal(int(os.Stdin.Fd())):
		where = "the prompt"
		saved, err = p.ask(cmd)
	default:
		return "", fmt.Errorf("no passphrase was given: set %s or use %s", p.variable, p.flag)
	}
	var parsed string
	if err == nil {
		parsed, err = passphrase.Parse(saved)
	}
	if err != nil {
		return "", fmt.Errorf("reading from %s: %w", where, err)
	}
	return parsed, nil
}

func readSmallFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxPassphraseFile+1))
	if len(content) > maxPassphraseFile {
		return nil, errors.New("it is over 1 MiB, so it is not a passphrase")
	}
	return content, err
}

func (p passphraseSource) ask(cmd *cobra.Command) ([]byte, error) {
	first, err := readHidden(cmd, p.prompt)
	if err != nil || !p.confirm {
		return first, err
	}
	second, err := readHidden(cmd, "Once more")
	if err == nil && string(first) != string(second) {
		err = errors.New("the two passphrases differ: try again")
	}
	return first, err
}

// readHidden reads a line without echo. Ctrl-C ends it and turns echo back on.
func readHidden(cmd *cobra.Command, prompt string) ([]byte, error) {
	fd := int(os.Stdin.Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	cmd.PrintErr(prompt + ": ")
	defer cmd.PrintErrln()
	var line []byte
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(fd)
		done <- err
	}()
	select {
	case err := <-done:
		return line, err
	case <-cmd.Context().Done():
		return nil, errors.Join(errors.New("interrupted"), term.Restore(fd, state))
	}
}
