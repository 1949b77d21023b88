package cron

import (
	"strings"
	"testing"
	"time"
)

func TestOnlyTheLastMissedTimeIsDue(t *testing.T) {
	for _, c := range []struct{ name, expression, zone, since, now, last, next string }{
		{"not yet", "0 2 * * *", "", "2026-03-01 03:00", "2026-03-02 01:59", "", "2026-03-02 02:00"},
		{"on the dot", " 0 2 * * * ", "", "2026-03-01 02:00", "2026-03-02 02:00", "2026-03-02 02:00", "2026-03-03 02:00"},
		{"after a month's downtime", "@hourly", "", "2026-03-01 02:00", "2026-04-01 07:30", "2026-04-01 07:00", "2026-04-01 08:00"},
		{"across a change to summer time", "0 9 * * *", "Europe/Berlin", "2026-03-27 12:00", "2026-03-28 12:00", "2026-03-28 08:00", "2026-03-29 07:00"},
		{"an interval", "@every 6h", "", "2026-03-01 01:00", "2026-03-01 14:00", "2026-03-01 13:00", "2026-03-01 19:00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			at := func(text string) time.Time {
				parsed, _ := time.Parse("2006-01-02 15:04", text)
				return parsed
			}
			s, err := Parse(c.expression, c.zone)
			if err != nil {
				t.Fatal(err)
			}
			if last, next := s.Due(at(c.since), at(c.now)); !last.Equal(at(c.last)) || !next.Equal(at(c.next)) {
				t.Errorf("due at %s and then %s, want %q and %q", last.UTC(), next.UTC(), c.last, c.next)
			}
		})
	}
}

func TestABadScheduleIsRefusedWithTheCause(t *testing.T) {
	for _, c := range []struct{ expression, zone, want string }{
		{"0 0 2 * * *", "", "5 fields"},
		{"61 * * * *", "", "61"},
		{"0 0 30 2 *", "", "never due"},
		{"@every -1h", "", "longer than a second"},
		{"@every 1d", "", "1d"},
		{"TZ=UTC", "", "no time zone"},
		{"@daily", "Berlin", "Europe/Berlin"},
		{"@daily", "Local", "unknown time zone"},
	} {
		if _, err := Parse(c.expression, c.zone); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("Parse(%q, %q) = %v, want %q", c.expression, c.zone, err, c.want)
		}
	}
}
