package conformance

import (
	"bytes"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
)

// proxy stands between a driver and its back end, over HTTPS. It notes requests and injects faults.
type proxy struct {
	url string
	ca  []byte

	mu    sync.Mutex
	seen  []request
	fault fault
}

// request is a request's method and target, with the action of an IAM call.
type request struct {
	text  string
	write bool
}

// fault answers in the server's place. It may call forward, which hands the request on.
type fault func(w http.ResponseWriter, r request, forward func(http.ResponseWriter))

var quiet = log.New(io.Discard, "", 0)

func forwardTo(t *testing.T, upstream client) http.Handler {
	target := must(url.Parse(upstream.endpoint))(t)
	return &httputil.ReverseProxy{
		// The signature covers the Host header, so that stays.
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = target.Scheme, target.Host },
		Transport: upstream.http.Transport,
		ErrorLog:  quiet,
		// A connection that the server closed reaches the caller as just that.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
}

func serveTLS(t *testing.T, handler http.Handler) (endpoint string, ca []byte) {
	front := httptest.NewUnstartedServer(handler)
	front.Config.ErrorLog = quiet
	front.StartTLS()
	t.Cleanup(front.Close)
	return front.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
}

func newProxy(t *testing.T, upstream client) *proxy {
	p, reverse := &proxy{}, forwardTo(t, upstream)
	p.url, p.ca = serveTLS(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		forward := func(w http.ResponseWriter) { reverse.ServeHTTP(w, r) }
		seen := describe(r)
		p.mu.Lock()
		p.seen = append(p.seen, seen)
		fault := p.fault
		p.mu.Unlock()
		if fault == nil {
			forward(w)
		} else {
			fault(w, seen, forward)
		}
	}))
	return p
}

func describe(r *http.Request) request {
	body, _ := io.ReadAll(r.Body)
	if len(body) > 0 {
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	if form, _ := url.ParseQuery(string(body)); r.Method == http.MethodPost && form.Has("Action") {
		action := form.Get("Action")
		return request{text: "IAM " + action, write: !strings.HasPrefix(action, "Get") && !strings.HasPrefix(action, "List")}
	}
	return request{text: r.Method + " " + r.URL.Path, write: r.Method != http.MethodGet && r.Method != http.MethodHead}
}

func (p *proxy) inject(f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = f
}

// failing refuses the requests whose text has part in it.
func (p *proxy) failing(part string, status int, code string) {
	p.inject(func(w http.ResponseWriter, r request, forward func(http.ResponseWriter)) {
		if strings.Contains(r.text, part) {
			answerError(w, status, code)
		} else {
			forward(w)
		}
	})
}

// during returns the requests that work causes.
func (p *proxy) during(work func()) []request {
	p.mu.Lock()
	start := len(p.seen)
	p.mu.Unlock()
	work()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen[start:]
}

func writes(requests []request) []string {
	var texts []string
	for _, r := range requests {
		if r.write {
			texts = append(texts, r.text)
		}
	}
	return texts
}

// answerError writes an error that the clients of all the APIs can read, with a request ID that is never the same.
func answerError(w http.ResponseWriter, status int, code string) {
	id := unique("request")
	w.Header().Set("X-Amz-Request-Id", id)
	w.WriteHeader(status)
	detail := "<Code>" + code + "</Code><Message>failure in " + id + "</Message>"
	_, _ = io.WriteString(w, "<Error>"+detail+"<Error>"+detail+"</Error><RequestId>"+id+"</RequestId></Error>")
}
