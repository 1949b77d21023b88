package passphrase

import "testing"

func TestParseKeepsOnlyWhatThePersonChose(t *testing.T) {
	for name, tc := range map[string]struct{ saved, want string }{
		"plain":                {"open sesame", "open sesame"},
		"written by echo":      {"open sesame\n", "open sesame"},
		"saved by Notepad":     {"\xef\xbb\xbfopen sesame \r\n\r\n", "open sesame"},
		"written as UTF-16":    {"\xff\xfeo\x00k\x00\r\x00\n\x00", "ok"},
		"two lines of base64":  {"abc\r\ndef\r\n", "abc\ndef"},
		"random bytes":         {"\x80\x00\xc3\xff", "\x80\x00\xc3\xff"},
		"only blanks, refused": {" \r\n", ""},
	} {
		got, err := Parse([]byte(tc.saved))
		if got != tc.want || (err != nil) != (tc.want == "") {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, tc.want)
		}
	}
}
