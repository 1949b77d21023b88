package reference

import (
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

type schema = apiextensionsv1.JSONSchemaProps

func apiPage(crds []apiextensionsv1.CustomResourceDefinition) string {
	// Buckets come before the backups that are kept in them.
	slices.SortStableFunc(crds, func(a, b apiextensionsv1.CustomResourceDefinition) int {
		return strings.Compare(b.Spec.Group, a.Spec.Group)
	})
	p := newPage("API", "deploy/crds")
	p.block("`kubectl explain` shows the same text, with every pattern and limit.")
	var kinds [][]string
	for _, crd := range crds {
		kinds = append(kinds, []string{
			link(crd.Spec.Names.Kind), code(crd.Spec.Group + "/" + crd.Spec.Versions[0].Name), string(crd.Spec.Scope),
			strings.Join(crd.Spec.Names.ShortNames, ", "),
		})
	}
	p.table(kinds, "Kind", "apiVersion", "Scope", "Short name")
	for _, crd := range crds {
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		p.block("## " + crd.Spec.Names.Kind)
		p.block(prose(root.Description))
		for _, part := range []string{"spec", "status"} {
			f := fields{showRequired: part == "spec"}
			f.addChildren("", root.Properties[part])
			p.table(f.rows, "Field of "+code(part), "Type", "Meaning")
			if f.showRequired && len(f.rules) > 0 {
				p.block("Checked when it is applied:\n\n- " + prose(strings.Join(f.rules, "\n- ")))
			}
		}
	}
	return p.String()
}

// fields flattens a schema.
type fields struct {
	showRequired bool
	rows         [][]string
	rules        []string
}

func (f *fields) addChildren(prefix string, parent schema) {
	for _, rule := range parent.XValidations {
		if prefix != "" {
			rule.Message = code(strings.TrimSuffix(prefix, ".")) + ": " + rule.Message
		}
		f.rules = append(f.rules, rule.Message)
	}
	if parent.Items != nil {
		f.addChildren(strings.TrimSuffix(prefix, ".")+"[].", *parent.Items.Schema)
	}
	if standardType(parent) != "" {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field := parent.Properties[name]
		kind := typeOf(field)
		if field.Default != nil {
			kind += "; default " + code(strings.Trim(string(field.Default.Raw), `"`))
		} else if f.showRequired && slices.Contains(parent.Required, name) {
			kind += "; **required**"
		}
		f.rows = append(f.rows, []string{code(prefix + name), kind, field.Description})
		f.addChildren(prefix+name+".", field)
	}
}

// standardType names the Kubernetes types whose fields need no repeating.
func standardType(s schema) string {
	if _, ok := s.Properties["matchLabels"]; ok {
		return "label selector"
	}
	if _, ok := s.Properties["lastTransitionTime"]; ok {
		return "condition"
	}
	return ""
}

func typeOf(s schema) string {
	switch {
	case standardType(s) != "":
		return standardType(s)
	case len(s.Enum) > 0:
		values := make([]string, len(s.Enum))
		for i, value := range s.Enum {
			values[i] = code(strings.Trim(string(value.Raw), `"`))
		}
		return strings.Join(values, ", ")
	case s.Items != nil:
		return "list of " + typeOf(*s.Items.Schema)
	case s.AdditionalProperties != nil:
		return "map of " + typeOf(*s.AdditionalProperties.Schema)
	case s.XIntOrString:
		return "quantity"
	case s.Format == "date-time":
		return "time"
	}
	return s.Type
}
