package azure

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

type compute struct {
	VMID, Name, VMSize, Priority, VMScaleSetName  string
	SubscriptionID, ResourceGroupName, ResourceID string
	Location                                      string
	Zone, PlatformFaultDomain                     scalar
	Publisher, Offer, SKU, Version                string
	OSProfile                                     struct{ ComputerName string }
	StorageProfile                                struct{ ImageReference struct{ ID string } }
	TagsList                                      []struct{ Name, Value string }
	PublicKeys                                    []struct{ KeyData string }
	UserData                                      *string // nil in the older version
}

func parseCompute(r *imds.Response) (compute, error) {
	var doc struct{ Compute compute }
	if err := r.JSON(&doc); err != nil {
		return compute{}, err
	}
	if doc.Compute.VMID == "" || doc.Compute.Name == "" {
		return compute{}, errors.New("a partial document, without the VM's ID or name")
	}
	return doc.Compute, nil
}

// Reads that come together share one request, since there are only five a second
// for the whole VM.
const (
	computeKey = "compute"
	computeAge = 500 * time.Millisecond
)

func (p *provider) compute(ctx context.Context, conn *imds.Conn) (compute, error) {
	return imds.Shared(ctx, conn, computeKey, computeAge, func(ctx context.Context, conn *imds.Conn) (compute, error) {
		return fetchVersioned(ctx, conn, p.instance, parseCompute)
	})
}

func (p *provider) readInstance(ctx context.Context, conn *imds.Conn) (imds.Instance, error) {
	c, err := p.compute(ctx, conn)
	if err != nil {
		return imds.Instance{}, err
	}
	image := c.StorageProfile.ImageReference.ID
	if c.Publisher != "" {
		image = strings.Join([]string{c.Publisher, c.Offer, c.SKU, c.Version}, ":")
	}
	return imds.Instance{
		ID: c.VMID, Name: c.Name, Hostname: c.OSProfile.ComputerName, Type: c.VMSize, Image: image,
		Account: c.SubscriptionID, Region: c.Location, Zone: string(c.Zone),
		Spot:       strings.EqualFold(c.Priority, "Spot") || strings.EqualFold(c.Priority, "Low"),
		ResourceID: c.ResourceID, ResourceGroup: c.ResourceGroupName, ScaleSet: c.VMScaleSetName, FaultDomain: string(c.PlatformFaultDomain),
		Kubernetes: c.node(),
	}, nil
}

func (c compute) node() imds.KubernetesNode {
	node := imds.KubernetesNode{Region: strings.ToLower(c.Location), Zone: string(c.PlatformFaultDomain)}
	if c.Zone != "" {
		node.Zone = node.Region + "-" + string(c.Zone)
	}
	if id := c.ResourceID; id != "" {
		// Kubernetes replaces these wherever they occur, even inside the VM's name.
		for _, part := range []string{c.SubscriptionID, c.ResourceGroupName} {
			id = strings.ReplaceAll(id, part, strings.ToLower(part))
		}
		node.ProviderID = "azure://" + id
	}
	return node
}

func (p *provider) tags(ctx context.Context, conn *imds.Conn) (map[string]string, error) {
	c, err := p.compute(ctx, conn)
	if err == nil && c.TagsList == nil && c.Location == "" {
		err = fmt.Errorf("%w: a partial document, without the tags", imds.ErrMalformed)
	}
	tags := make(map[string]string, len(c.TagsList))
	for _, tag := range c.TagsList {
		tags[tag.Name] = tag.Value
	}
	return tags, err
}

func (p *provider) userData(ctx context.Context, conn *imds.Conn) ([]byte, error) {
	c, err := p.compute(ctx, conn)
	switch {
	case err != nil:
		return nil, err
	case c.UserData == nil && p.instance.current() != instanceVersion:
		return nil, fmt.Errorf("%w: this service's API version has no user data", errors.ErrUnsupported)
	case c.UserData == nil || *c.UserData == "":
		return nil, &imds.Error{Err: imds.ErrNotFound, Hint: "custom data is not served; set the VM's user data instead"}
	}
	data, err := base64.StdEncoding.DecodeString(*c.UserData)
	if err != nil {
		return nil, fmt.Errorf("%w: the user data is not base64", imds.ErrMalformed)
	}
	return data, nil
}

func (p *provider) sshKeys(ctx context.Context, conn *imds.Conn) ([]string, error) {
	c, err := p.compute(ctx, conn)
	var keys []string
	for _, key := range c.PublicKeys {
		keys = append(keys, key.KeyData)
	}
	return keys, err
}
