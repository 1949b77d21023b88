//go:build system

// Package monitoring checks the chart's dashboard and alerts with a real
// Prometheus, against the metrics of the running components.
package monitoring

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/cistern-storage/cistern/e2e/stack"
	"github.com/cistern-storage/cistern/internal/testbed/program"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load[T any](t *testing.T, name string) (parsed T) {
	t.Helper()
	content, err := os.ReadFile(program.InCheckout("deploy", "chart", "monitoring", name))
	check(t, err)
	check(t, yaml.Unmarshal(content, &parsed))
	return parsed
}

func TestAlertsFireOnLastingFaultsAlone(t *testing.T) {
	out, err := program.Output(exec.CommandContext(t.Context(), "promtool", "test", "rules", "testdata/alerts_test.yaml"))
	if err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

var (
	selector = regexp.MustCompile(`\b(cistern_\w+|up)(\{[^}]*\})?`)
	// labelUse matches a label in a legend, {{name}}, or in an alert's text, {{ $labels.name }}.
	labelUse = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
)

func TestEveryQueryFindsItsMetricsAndLabels(t *testing.T) {
	prometheus := startPrometheus(t, startComponents(t))

	type dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	var queries int
	for _, panel := range load[dashboard](t, "dashboard.json").Panels {
		for _, target := range panel.Targets {
			queries++
			t.Run("panel "+panel.Title, func(t *testing.T) {
				prometheus.await(t, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"), target.LegendFormat)
			})
		}
	}

	type rules struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}
	var alerts int
	for _, group := range load[rules](t, "alerts.yaml").Groups {
		for _, rule := range group.Rules {
			// A quiet alert returns nothing, so its inputs are what can be checked.
			for _, input := range selector.FindAllString(rule.Expr, -1) {
				alerts++
				t.Run("alert "+rule.Alert, func(t *testing.T) { prometheus.await(t, input, rule.Annotations.Summary) })
			}
		}
	}
	if queries == 0 || alerts == 0 {
		t.Errorf("found %d queries in the dashboard and %d in the alerts", queries, alerts)
	}
}

// server is the URL of a Prometheus.
type server string

// startPrometheus labels its targets as the chart's ServiceMonitor does.
func startPrometheus(t *testing.T, components map[string]*stack.Component) server {
	t.Helper()
	config := []byte("global: {scrape_interval: 1s}\nscrape_configs:\n")
	for name, component := range components {
		target, err := url.Parse(component.MetricsURL)
		check(t, err)
		backend := ""
		if name == "provisioner" || name == "driver" {
			backend = "main"
		}
		config = fmt.Appendf(config, "- {job_name: cistern-%s, honor_labels: true, static_configs: [{targets: [%q], labels: {backend: %q}}]}\n", name, target.Host, backend)
	}
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "config.yaml"), config, 0o600))
	address, err := program.FreeAddress(t.Context())
	check(t, err)
	process, err := program.Start(t.Context(), program.Spec{
		Path:    "prometheus",
		Args:    []string{"--config.file=" + filepath.Join(dir, "config.yaml"), "--storage.tsdb.path=" + filepath.Join(dir, "data"), "--web.listen-address=" + address},
		LogPath: filepath.Join(dir, "prometheus.log"),
		Ready:   program.HTTPReady(http.DefaultClient, "http://"+address+"/-/ready"),
	})
	check(t, err)
	t.Cleanup(process.Kill)
	return server("http://" + address)
}

// await waits until a query returns series that have the labels that a text uses.
func (s server) await(t *testing.T, query, text string) {
	t.Helper()
	check(t, program.Poll(t.Context(), func(ctx context.Context) error {
		body, err := get(ctx, string(s)+"/api/v1/query?query="+url.QueryEscape(query))
		if err != nil {
			return err
		}
		var answer struct {
			Data struct {
				Result []struct{ Metric map[string]string }
			}
		}
		if err := json.Unmarshal(body, &answer); err != nil || len(answer.Data.Result) == 0 {
			return fmt.Errorf("%s found nothing: %s", query, body)
		}
		for _, series := range answer.Data.Result {
			for _, use := range labelUse.FindAllStringSubmatch(text, -1) {
				if series.Metric[use[1]] == "" {
					return fmt.Errorf("%s found %v, which lacks the label %s", query, series.Metric, use[1])
				}
			}
		}
		return nil
	}))
}

func get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}
