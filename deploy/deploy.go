// Package deploy builds the generated manifests into the program, for the
// commands that describe them or compare a cluster with them.
package deploy

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

//go:embed crds/*.yaml rbac/*.yaml
var manifests embed.FS

// CRDs returns Cistern's CRDs, by group and name.
func CRDs() ([]apiextensionsv1.CustomResourceDefinition, error) {
	return decode[apiextensionsv1.CustomResourceDefinition]("crds/*.yaml")
}

// Roles returns the roles of a command, such as "controller". Kind tells a ClusterRole from a Role.
func Roles(command string) ([]rbacv1.Role, error) {
	return decode[rbacv1.Role]("rbac/" + command + ".yaml")
}

func decode[T any](pattern string) ([]T, error) {
	files, err := fs.Glob(manifests, pattern)
	if err != nil || len(files) == 0 {
		return nil, fmt.Errorf("no built-in manifest matches %s", pattern)
	}
	var objects []T
	for _, file := range files {
		content, err := manifests.ReadFile(file)
		for documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(content)); err == nil; {
			var object T
			if err = documents.Decode(&object); err == nil {
				objects = append(objects, object)
			}
		}
		if !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("reading the built-in %s: %w", file, err)
		}
	}
	return objects, nil
}
