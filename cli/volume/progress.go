package volume

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/cistern-storage/cistern/cli/internal/output"
	"github.com/cistern-storage/cistern/driver/blockstore"
)

// logEvery is how often progress is printed when stderr is not a terminal.
const logEvery = time.Minute

// progress shows long work on stderr: as a bar on a terminal, else as an occasional line.
type progress struct {
	cmd             *cobra.Command
	doing           string
	started, logged time.Time
	display         *mpb.Progress
	bar             *mpb.Bar
}

func startProgress(cmd *cobra.Command, doing string) *progress {
	p := &progress{cmd: cmd, doing: doing, started: time.Now(), logged: time.Now()}
	if file, ok := cmd.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.display = mpb.New(mpb.WithOutput(file), mpb.WithWidth(30))
		p.bar = p.display.AddBar(0,
			mpb.PrependDecorators(decor.Name(doing)),
			mpb.AppendDecorators(decor.Any(func(s decor.Statistics) string {
				return describeProgress(s.Current, s.Total, time.Since(p.started))
			})))
	}
	return p
}

func (p *progress) update(now blockstore.Progress) {
	if p.bar != nil {
		p.bar.SetTotal(now.Total, false)
		p.bar.SetCurrent(now.Done)
	} else if time.Since(p.logged) >= logEvery {
		p.logged = time.Now()
		output.Notef(p.cmd, "%s: %s", p.doing, describeProgress(now.Done, now.Total, time.Since(p.started)))
	}
}

// stop clears the bar, so that a summary or an error takes its place, and
// returns how long the work took.
func (p *progress) stop() time.Duration {
	if p.bar != nil {
		p.bar.Abort(true)
		p.display.Wait()
	}
	return time.Since(p.started).Round(10 * time.Millisecond)
}

func describeProgress(done, total int64, elapsed time.Duration) string {
	if done <= 0 || elapsed <= 0 {
		return "starting"
	}
	rate := float64(done) / elapsed.Seconds()
	left := time.Duration(float64(max(total-done, 0))/rate) * time.Second
	return fmt.Sprintf("%s of %s, %s/s, %s left", output.Bytes(done), output.Bytes(total), output.Bytes(int64(rate)), left)
}
