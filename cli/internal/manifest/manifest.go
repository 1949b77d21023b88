// Package manifest prints objects in the form that kubectl apply takes.
package manifest

import (
	"bytes"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

// Stream collects YAML documents, so that nothing is printed unless all are ready.
type Stream struct{ documents [][]byte }

// Add appends an object, whose apiVersion and kind must be set.
func (s *Stream) Add(object runtime.Object) error {
	document, err := yaml.Marshal(object)
	if err != nil {
		return fmt.Errorf("encoding a %s: %w", object.GetObjectKind().GroupVersionKind().Kind, err)
	}
	s.AddYAML(document)
	return nil
}

// AddYAML appends a document as it is. It must end in a newline.
func (s *Stream) AddYAML(document []byte) { s.documents = append(s.documents, document) }

// Print writes the documents.
func (s *Stream) Print(w io.Writer) error {
	if _, err := w.Write(bytes.Join(s.documents, []byte("---\n"))); err != nil {
		return fmt.Errorf("printing the manifests: %w", err)
	}
	return nil
}
