package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/cloudmeta/cloudmeta/cmd/node-handler/internal/kube"
)

// A Node is a Kubernetes node, with a namespace of the same name for its pods.
type Node struct {
	Name string
	api  *kube.Client
}

// AddNode creates a node that is ready.
func (c *Cluster) AddNode(ctx context.Context, name string) (Node, error) {
	// The API server records who sets each field only if the object was created with some.
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: "linux"}}
	status := corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}
	return Node{Name: name, api: c.Admin}, errors.Join(
		c.Admin.Core(http.MethodPost, "namespaces").Body(&corev1.Namespace{ObjectMeta: meta}).Do(ctx).Error(),
		c.Admin.Core(http.MethodPost, "nodes").Body(&corev1.Node{ObjectMeta: meta, Status: status}).Do(ctx).Error())
}

// Get returns the Node as it is now.
func (n Node) Get(ctx context.Context) (*corev1.Node, error) {
	node := new(corev1.Node)
	return node, n.api.Core(http.MethodGet, "nodes").Name(n.Name).Do(ctx).Into(node)
}

// AddPod creates a pod that is running and ready, and has a grace period of 300 s.
// Its label "app" is its name.
func (n Node) AddPod(ctx context.Context, name string, edits ...func(*corev1.Pod)) error {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeName:                      n.Name,
			TerminationGracePeriodSeconds: ptr.To[int64](300),
			Containers:                    []corev1.Container{{Name: "app", Image: "example.com/app"}},
		},
	}
	for _, edit := range edits {
		edit(pod)
	}
	if err := n.api.Core(http.MethodPost, "pods").Namespace(n.Name).Body(pod).Do(ctx).Error(); err != nil {
		return err
	}
	return n.api.Core(http.MethodPatch, "pods").Namespace(n.Name).Name(name).SubResource("status").
		SetHeader("Content-Type", string(types.MergePatchType)).
		Body([]byte(`{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)).Do(ctx).Error()
}

// AddPods creates many pods whose label "app" is app.
func (n Node) AddPods(ctx context.Context, app string, count int) error {
	var group errgroup.Group
	group.SetLimit(10)
	for i := range count {
		group.Go(func() error {
			return n.AddPod(ctx, fmt.Sprintf("%s-%d", app, i), func(p *corev1.Pod) { p.Labels["app"] = app })
		})
	}
	return group.Wait()
}

// Pods returns the pods of the node's namespace.
func (n Node) Pods(ctx context.Context) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := n.api.Core(http.MethodGet, "pods").Namespace(n.Name).Do(ctx).Into(&list)
	return list.Items, err
}

// FinishPods removes the pods that have been told to stop, as a kubelet does once they have.
func (n Node) FinishPods(ctx context.Context) error {
	pods, err := n.Pods(ctx)
	var group errgroup.Group
	group.SetLimit(10)
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			group.Go(func() error {
				return n.api.Core(http.MethodDelete, "pods").Namespace(n.Name).Name(pod.Name).Body(metav1.NewDeleteOptions(0)).Do(ctx).Error()
			})
		}
	}
	return errors.Join(err, group.Wait())
}

// SetBudget gives an app a disruption budget that allows so many evictions, with the
// status that the controller would write.
func (n Node) SetBudget(ctx context.Context, app string, allowed int) error {
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: ptr.To(intstr.FromInt32(1)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
		},
	}
	err := n.api.Policy(http.MethodPost, "poddisruptionbudgets").Namespace(n.Name).Body(budget).Do(ctx).Error()
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	status := `{"status":{"observedGeneration":1,"disruptionsAllowed":%d,"currentHealthy":%d,"desiredHealthy":1,"expectedPods":%[2]d,"disruptedPods":null}}`
	return n.api.Policy(http.MethodPatch, "poddisruptionbudgets").Namespace(n.Name).Name(app).SubResource("status").
		SetHeader("Content-Type", string(types.MergePatchType)).Body(fmt.Appendf(nil, status, allowed, allowed+1)).Do(ctx).Error()
}
