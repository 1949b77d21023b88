package movers

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cistern-storage/cistern/internal/workorder"
)

// Config says how movers run.
type Config struct {
	Image           string
	ImagePullPolicy corev1.PullPolicy
	ServiceAccount  string
	Resources       corev1.ResourceRequirements
	Tolerations     []corev1.Toleration
	PriorityClass   string
	// Timeout is how long a run may take, from its start.
	Timeout time.Duration
	// Max and MaxPerNode cap the movers that run at once.
	Max, MaxPerNode int
}

const (
	containerName = "mover"
	// laneLabel caps movers by node while the scheduler still places them. There
	// are MaxPerNode lanes, and no two Pods of one lane share a node.
	laneLabel = "backup.cistern.dev/lane"
	// retries spans about ten minutes of the Job controller's backoff.
	retries = 6
	// tokenSeconds is the shortest life that Kubernetes gives a token.
	tokenSeconds = 600
)

func (m *Movers) job(w Work, order workorder.Order, lane int) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: m.meta(w.Owner)}
	maps.Copy(job.Labels, map[string]string{
		"app.kubernetes.io/name": "cistern", "app.kubernetes.io/component": "mover", laneLabel: strconv.Itoa(lane),
	})
	pod := m.pod(job.Name, lane)
	if w.hasVolume() {
		attach(&pod, job.Name)
	}
	if order.Backup != nil && order.Backup.Tracking != nil {
		mount(&pod, "tracking", workorder.TokenPath, corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
			Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{
				Audience: order.Backup.Tracking.Audience, ExpirationSeconds: new(int64(tokenSeconds)), Path: path.Base(workorder.TokenPath),
			}}},
		}})
	}
	if w.Target != nil && w.Target.Node != "" {
		pin(&pod, w.Target.Node)
	}
	job.Spec = batchv1.JobSpec{
		BackoffLimit:          new(int32(retries)),
		ActiveDeadlineSeconds: new(int64(max(m.config.Timeout.Seconds(), 1))),
		// A drained node is no failure. This also makes a replacement wait until its predecessor has ended.
		PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:          batchv1.PodFailurePolicyActionIgnore,
			OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
		}}},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: job.Labels, Annotations: job.Annotations}, Spec: pod},
	}
	return job
}

func (m *Movers) pod(name string, lane int) corev1.PodSpec {
	pod := corev1.PodSpec{
		RestartPolicy:                corev1.RestartPolicyNever,
		ServiceAccountName:           m.config.ServiceAccount,
		AutomountServiceAccountToken: new(false),
		EnableServiceLinks:           new(false),
		PriorityClassName:            m.config.PriorityClass,
		Tolerations:                  slices.Clone(m.config.Tolerations),
		NodeSelector:                 map[string]string{corev1.LabelOSStable: string(corev1.Linux)},
		Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{laneLabel: strconv.Itoa(lane)}},
				TopologyKey:   corev1.LabelHostname,
			}},
		}},
		Containers: []corev1.Container{{
			Name: containerName, Image: m.config.Image, ImagePullPolicy: m.config.ImagePullPolicy, Args: []string{"mover"},
			// The block store's buffers are bounded. This keeps garbage within the default request too.
			Env:                    []corev1.EnvVar{{Name: "GOMEMLIMIT", Value: "192MiB"}},
			Resources:              *m.config.Resources.DeepCopy(),
			TerminationMessagePath: workorder.ResultPath,
			SecurityContext: &corev1.SecurityContext{
				// A device node belongs to root.
				RunAsUser:                new(int64(0)),
				RunAsNonRoot:             new(false),
				AllowPrivilegeEscalation: new(false),
				ReadOnlyRootFilesystem:   new(true),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}},
	}
	mount(&pod, "order", workorder.OrderPath, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name, DefaultMode: new(int32(0o400))}})
	return pod
}

// mount gives the Pod the folder of a file, since a file mounted alone is never updated.
func mount(pod *corev1.PodSpec, name, file string, source corev1.VolumeSource) {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path.Dir(file), ReadOnly: true})
}

func attach(pod *corev1.PodSpec, claimName string) {
	const name = "volume"
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimName},
	}})
	pod.Containers[0].VolumeDevices = []corev1.VolumeDevice{{Name: name, DevicePath: workorder.DevicePath}}
}

// pin sends the Pod to the node that the scheduler chose for an application,
// which may be one that is set aside for it.
func pin(pod *corev1.PodSpec, node string) {
	pod.Tolerations = append(pod.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	pod.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{{
			Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node},
		}}}},
	}}
}
