package program

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func shell(t *testing.T, script string) Spec {
	t.Helper()
	return Spec{Path: "/bin/sh", Args: []string{"-c", script}, LogPath: filepath.Join(t.TempDir(), "shell.log")}
}

func TestAProgramThatExitsEarlyIsReportedWithItsLog(t *testing.T) {
	spec := shell(t, "echo no such flag; exit 3")
	spec.Ready = func(context.Context) error { return errors.New("not listening") }
	_, err := Start(t.Context(), spec)
	for _, want := range []string{"exit status 3", "not listening", "no such flag"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Start() = %v, want it to mention %q", err, want)
		}
	}
}

func TestRestartReplacesAPausedProgram(t *testing.T) {
	p, err := Start(t.Context(), shell(t, "exec sleep 600"))
	if err != nil {
		t.Fatal(err)
	}
	first := p.Pid()
	p.Pause()
	if err := p.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	if !p.Running() || p.Pid() == first {
		t.Errorf("running = %v with pid %d, want a successor to %d", p.Running(), p.Pid(), first)
	}
	if p.Kill(); p.Running() {
		t.Error("still running after Kill")
	}
}

func TestChildrenDoNotInheritTheUsersCredentials(t *testing.T) {
	t.Setenv("AWS_PROFILE", "production")
	t.Setenv("KUBECONFIG", "production")
	t.Setenv("UNRELATED", "kept")
	env := Environ("AWS_REGION=given")
	for entry, want := range map[string]bool{
		"AWS_PROFILE=production": false, "KUBECONFIG=production": false, "UNRELATED=kept": true, "AWS_REGION=given": true,
	} {
		if got := slices.Contains(env, entry); got != want {
			t.Errorf("%s is passed on: %v, want %v", entry, got, want)
		}
	}
}
