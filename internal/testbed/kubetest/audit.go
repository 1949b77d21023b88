package kubetest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"time"
)

const (
	auditLog    = "audit.log"
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  users: [system:apiserver]
- level: Metadata
`
)

// Request is the API server's record of one request.
type Request struct {
	Verb       string
	RequestURI string
	User       struct{ Username string }
	ObjectRef  struct {
		APIGroup, Resource, Subresource, Namespace, Name string
	}
	ResponseStatus           struct{ Code int }
	RequestReceivedTimestamp time.Time
}

// IsWrite reports whether the request tried to change something.
func (r Request) IsWrite() bool {
	switch r.Verb {
	case "create", "update", "patch", "delete", "deletecollection":
		return true
	}
	return false
}

// Requests returns all requests so far, oldest first. A watch appears when it
// starts and again when it ends. It needs [Options.Audit].
func (c *Cluster) Requests() ([]Request, error) {
	log, err := os.ReadFile(c.path(auditLog))
	if err != nil {
		return nil, fmt.Errorf("read the audit log: %w", err)
	}
	var requests []Request
	// The last line may still be being written.
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var r Request
		if err := json.Unmarshal(line, &r); err != nil {
			return nil, fmt.Errorf("read the audit log: %w", err)
		}
		requests = append(requests, r)
	}
	return requests, nil
}
