package repository

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/run"
	"github.com/cistern-storage/cistern/controller/backup/internal/stores"
	"github.com/cistern-storage/cistern/driver/blockstore"
)

const reasonMissing = "Missing"

type presence int

const (
	// unreadable is not known to be gone. Verification reports it.
	unreadable presence = iota
	stored
	// incomplete is a group that is gone as a whole, and has members left.
	incomplete
	gone
)

// listing is what a sync read from a store.
type listing struct {
	store   *stores.Store
	entries map[entry]bool
	// These are false if damage kept something out of the listing.
	allBackups, allGroups bool
}

func entriesOf(backups []blockstore.Backup, groups []blockstore.Group) map[entry]bool {
	entries := map[entry]bool{}
	for i := range backups {
		entries[entry{backups[i].String(), backups[i].ID}], entries[entry{name: backups[i].String()}] = true, true
	}
	for _, group := range groups {
		entries[entry{group.Name, group.ID}], entries[entry{name: group.Name}] = true, true
	}
	return entries
}

func (l listing) find(ctx context.Context, s shown) (presence, error) {
	group, ok := s.object.(*backupapi.VolumeGroupBackup)
	if !ok {
		return l.findBackup(ctx, s.entry)
	}
	if l.entries[s.entry] {
		return stored, nil
	}
	lost := 0
	for _, member := range group.Status.Members {
		is, err := l.findBackup(ctx, entry{name: member.BackupID})
		if err != nil {
			return unreadable, err
		}
		if is == gone {
			lost++
		}
	}
	switch {
	case lost == 0 && !l.allGroups:
		return unreadable, nil
	case lost < len(group.Status.Members):
		return incomplete, nil
	default:
		return gone, nil
	}
}

func (l listing) findBackup(ctx context.Context, e entry) (presence, error) {
	switch {
	case l.entries[e]:
		return stored, nil
	case l.allBackups:
		return gone, nil
	}
	ref, err := blockstore.ParseRef(e.name)
	if err == nil {
		ref.ID = e.id
		_, err = l.store.Get(ctx, ref)
	}
	switch {
	case err == nil:
		return stored, nil
	case errors.Is(err, blockstore.ErrDamaged):
		return unreadable, nil
	case errors.Is(err, blockstore.ErrNotFound), errors.Is(err, blockstore.ErrBadName):
		return gone, nil
	default:
		return unreadable, fmt.Errorf("looking for backup %s: %w", e.name, err)
	}
}

func (c *Controller) markMissing(ctx context.Context, objects []shown, listed listing) error {
	for _, s := range objects {
		status := s.object.RunStatus()
		completed := status.Phase == backupapi.PhaseCompleted
		removable := s.harmless && s.object.GetLabels()[backupapi.FoundLabel] != ""
		if s.object.GetDeletionTimestamp() != nil || !completed && !removable {
			continue
		}
		is, err := listed.find(ctx, s)
		if err != nil {
			return err
		}
		switch reason := reasonOf(s.object); {
		case is == gone && removable:
			err = c.RemoveUnchanged(ctx, s.object)
		case !completed:
		case is == gone && reason != reasonMissing:
			err = c.setReady(ctx, s.object, metav1.ConditionFalse, reasonMissing, "it is no longer in the repository")
		case is == incomplete && reason != reasonMissing:
			// Removing it would take the objects of its remaining members along.
			err = c.setReady(ctx, s.object, metav1.ConditionFalse, reasonMissing, "it is no longer in the repository as a whole; the members that are ready can be restored one by one")
		case is == stored && !status.IsReady() && reason != reasonDamaged:
			err = c.setReady(ctx, s.object, metav1.ConditionTrue, run.ReasonStored, "it is in the repository again")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
