package backup

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/clock"
	"sigs.k8s.io/yaml"

	"github.com/cistern-storage/cistern/controller/backup/internal/movers"
	"github.com/cistern-storage/cistern/internal/manager"
	"github.com/cistern-storage/cistern/internal/passphrase"
)

// Flags are the backup controller's settings.
type Flags struct {
	common manager.Flags
	movers movers.Config

	requests, limits, tolerations string
	filesystemRestores            bool
	recoveryFile                  string
}

// Bind adds the flags to a command.
func (f *Flags) Bind(flags *pflag.FlagSet) {
	f.common.Bind(flags, 8)
	flags.StringVar(&f.movers.Image, "mover-image", "", "`image` that movers run: the same as this controller's (required)")
	flags.StringVar((*string)(&f.movers.ImagePullPolicy), "mover-image-pull-policy", string(corev1.PullIfNotPresent), "Always, IfNotPresent or Never")
	flags.StringVar(&f.movers.ServiceAccount, "mover-service-account", "cistern-mover", "`name` of the movers' ServiceAccount, in Cistern's namespace")
	flags.StringVar(&f.requests, "mover-requests", "cpu=100m,memory=256Mi", "`resources` that each mover requests")
	flags.StringVar(&f.limits, "mover-limits", "", "`resources` that each mover may use, such as cpu=2,memory=512Mi")
	flags.StringVar(&f.tolerations, "mover-tolerations", "", "the movers' tolerations, as a `JSON` array")
	flags.StringVar(&f.movers.PriorityClass, "mover-priority-class", "", "`name` of the movers' PriorityClass")
	flags.DurationVar(&f.movers.Timeout, "mover-timeout", 24*time.Hour, "how long a backup, restore, export or verification may take")
	flags.IntVar(&f.movers.Max, "max-movers", 8, "most movers that run at once in the cluster")
	flags.IntVar(&f.movers.MaxPerNode, "max-movers-per-node", 2, "most movers that run at once on a node")
	flags.BoolVar(&f.filesystemRestores, "filesystem-restores", true, "allow restores into Filesystem claims, whose images a node's kernel mounts")
	flags.StringVar(&f.recoveryFile, "recovery-passphrase-file", "", "`file` with an administrator's passphrase, to be added to every writable repository")
}

func (f *Flags) settings() (s settings, err error) {
	s = settings{movers: f.movers, filesystemRestores: f.filesystemRestores, clock: clock.RealClock{}}
	switch m := f.movers; {
	case m.Image == "":
		return s, errors.New("--mover-image is missing: name the image that this controller runs")
	case !slices.Contains([]corev1.PullPolicy{corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}, m.ImagePullPolicy):
		return s, fmt.Errorf("--mover-image-pull-policy is %q: use Always, IfNotPresent or Never", m.ImagePullPolicy)
	case m.Max < 1 || m.MaxPerNode < 1:
		return s, errors.New("--max-movers and --max-movers-per-node must be 1 or more")
	case m.Timeout < time.Second:
		return s, fmt.Errorf("--mover-timeout is %s: use 1s or more", m.Timeout)
	}
	s.movers.MaxPerNode = min(s.movers.MaxPerNode, s.movers.Max)
	if s.movers.Resources, err = parseResources(f.requests, f.limits); err != nil {
		return s, err
	}
	if err := yaml.UnmarshalStrict([]byte(f.tolerations), &s.movers.Tolerations); err != nil {
		return s, fmt.Errorf("--mover-tolerations is not an array of tolerations: %w", err)
	}
	if f.recoveryFile != "" {
		// It is read at each use, because a mounted Secret changes in place.
		s.recoveryPassphrase = func() (string, error) { return readPassphrase(f.recoveryFile) }
		_, err = s.recoveryPassphrase()
	}
	return s, err
}

func readPassphrase(file string) (phrase string, err error) {
	saved, err := os.ReadFile(file)
	if err == nil {
		phrase, err = passphrase.Parse(saved)
	}
	if err != nil {
		return "", fmt.Errorf("reading --recovery-passphrase-file: %w", err)
	}
	return phrase, nil
}

func parseResources(requests, limits string) (r corev1.ResourceRequirements, err error) {
	if r.Requests, err = parseQuantities("--mover-requests", requests); err != nil {
		return r, err
	}
	if r.Limits, err = parseQuantities("--mover-limits", limits); err != nil {
		return r, err
	}
	for name, limit := range r.Limits {
		if request := r.Requests[name]; request.Cmp(limit) > 0 {
			return r, fmt.Errorf("--mover-requests asks for %s=%s, which is more than the %s in --mover-limits", name, &request, &limit)
		}
	}
	return r, nil
}

func parseQuantities(flag, text string) (corev1.ResourceList, error) {
	list := corev1.ResourceList{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		key, value, _ := strings.Cut(pair, "=")
		name := corev1.ResourceName(key)
		quantity, err := resource.ParseQuantity(value)
		if err != nil || quantity.Sign() < 0 || !slices.Contains([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}, name) {
			return nil, fmt.Errorf("%s has %q: give cpu, memory or ephemeral-storage a quantity, as in cpu=500m,memory=512Mi", flag, pair)
		}
		list[name] = quantity
	}
	return list, nil
}
