package blockstore

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/catalog"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/folder"
)

// Group is backups of several volumes that belong together.
type Group struct {
	ID      string            `json:"id"`
	Name    string            `json:"name"`
	Time    time.Time         `json:"time"`
	Members []Ref             `json:"members"`
	Labels  map[string]string `json:"labels,omitempty"`
}

func (r *Repository) groups() catalog.Groups { return catalog.NewGroups(r.store, r.ring.Key) }

func describeGroup(g catalog.Group) Group {
	group := Group{ID: g.ID.String(), Name: g.Name, Time: g.Time, Labels: g.Labels}
	for _, m := range g.Members {
		group.Members = append(group.Members, Ref{m.Volume, m.Name, m.ID.String()})
	}
	return group
}

// CommitGroup records that the members, which must exist and be of different volumes, are one set.
// Repeating it returns the same Group; other members under the same name are ErrExists.
func (r *Repository) CommitGroup(ctx context.Context, name string, members []Ref, labels map[string]string) (Group, error) {
	if err := cmp.Or(r.checkWritable(), checkName("group", name), catalog.CheckText(labels, "")); err != nil {
		return Group{}, err
	}
	if len(members) == 0 {
		return Group{}, fmt.Errorf("the group %s has no members", name)
	}
	group := catalog.Group{Name: name, Time: r.now().UTC(), Labels: labels}
	seen := map[string]bool{}
	for _, ref := range members {
		if seen[ref.Volume] {
			return Group{}, fmt.Errorf("the group %s has two backups of the volume %s", name, ref.Volume)
		}
		seen[ref.Volume] = true
		_, m, err := r.find(ctx, ref)
		if err != nil {
			return Group{}, err
		}
		group.Members = append(group.Members, catalog.Member{Volume: ref.Volume, Name: m.Name, ID: m.ID})
	}
	group, err := r.groups().Commit(ctx, group)
	if err != nil {
		return Group{}, err
	}
	return describeGroup(group), nil
}

// Groups returns the groups, oldest first, leaving out any that has lost a member.
// If some records are damaged, it returns the others and an error that matches ErrDamaged.
func (r *Repository) Groups(ctx context.Context) ([]Group, error) {
	listed, damage, err := r.groups().List(ctx)
	if err != nil {
		return nil, err
	}
	var groups []Group
	for _, g := range listed {
		if g.Present == len(g.Members) {
			groups = append(groups, describeGroup(g))
		}
	}
	return groups, summarize(damage)
}

// DeleteGroup deletes a group and its members. After a failure it can be repeated.
func (r *Repository) DeleteGroup(ctx context.Context, id string) error {
	if err := r.checkWritable(); err != nil {
		return err
	}
	parsed, ok := folder.ParseID(id)
	if !ok {
		return fault.Errorf(ErrNotFound, "there is no group %.80q", id)
	}
	return r.groups().Delete(ctx, parsed)
}
