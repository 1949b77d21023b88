package s3

import (
	"encoding/xml"
	"strings"
	"testing"
)

// No server that can run here takes transitions without a second storage tier.
func TestAnothersRuleIsWrittenBackAsItCame(t *testing.T) {
	const theirs = "<Rule><ID>theirs</ID><Status>Enabled</Status><Filter><Prefix>a&amp;b/</Prefix></Filter>" +
		"<Transition><Days>30</Days><StorageClass>STANDARD_IA</StorageClass></Transition>" +
		"<Transition><Days>90</Days><StorageClass>GLACIER</StorageClass></Transition></Rule>"
	const narrowed = "<Rule><ID>ours</ID><Status>Enabled</Status><Filter><Tag><Key>a</Key><Value>b</Value></Tag></Filter><Expiration><Days>7</Days></Expiration></Rule>"
	var rules storedRules
	if err := xml.Unmarshal([]byte(`<LifecycleConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">`+theirs+narrowed+"</LifecycleConfiguration>"), &rules); err != nil {
		t.Fatal(err)
	}
	for _, wantChange := range []bool{true, false} {
		if changed := rules.set("ours", new(7), "<Expiration><Days>%d</Days></Expiration>"); changed != wantChange {
			t.Errorf("changed: %t, want %t", changed, wantChange)
		}
	}
	if written, err := xml.Marshal(rules); err != nil || !strings.Contains(string(written), theirs) || strings.Contains(string(written), "<Tag>") {
		t.Errorf("wrote %s, %v", written, err)
	}
}
