package blockstore

import (
	"cmp"
	"context"
	"fmt"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/catalog"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/verify"
)

// VerifyOptions say what to verify.
type VerifyOptions struct {
	// Ref is a backup; or a Volume alone, for all its backups; or zero, for the whole repository.
	Ref Ref
	// MetadataOnly reads manifests and maps and checks that each pack is there at its size, but reads no data.
	MetadataOnly bool
	Progress     func(Progress)
}

// Damage is what is wrong with one backup.
type Damage struct {
	// Backup has no Name if its manifest is unreadable, and is zero for a group record or a key slot.
	Backup Ref    `json:"backup"`
	Reason string `json:"reason"`
	// Ranges cover what is lost, with at most 4,096 ranges. There are none if the map is unreadable.
	Ranges []Range `json:"ranges,omitempty"`
}

// VerifyResult says what a verification found.
type VerifyResult struct {
	Backups   int      `json:"backups"`
	BytesRead int64    `json:"bytesRead"`
	Damage    []Damage `json:"damage,omitempty"`
}

// Verify checks that backups can be restored, reading shared data once. Unless the repository is
// read-only it records damage, so that the next backup heals it. If there is damage, it returns the
// whole result and an error that matches ErrDamaged, and that also wraps any failure to record it.
func (r *Repository) Verify(ctx context.Context, opts VerifyOptions) (VerifyResult, error) {
	v := verification{Repository: r, VerifyOptions: opts, progress: meter{report: opts.Progress}}
	check := v.volumes
	if opts.Ref.Name != "" || opts.Ref.ID != "" {
		check = v.backup
	}
	if err := check(ctx); err != nil {
		return VerifyResult{}, err
	}
	v.progress.finish()
	var damage []error
	for _, d := range v.result.Damage {
		if d.Backup != (Ref{}) {
			d.Reason = fmt.Sprintf("the backup %s cannot be restored whole: %s", d.Backup, d.Reason)
		}
		damage = append(damage, fault.Damagedf("%s", d.Reason))
	}
	if v.unrecorded != nil {
		return v.result, fmt.Errorf("%w; the next backup will not heal damage that could not be recorded, so verify again with keys that can write: %w",
			summarize(damage), v.unrecorded)
	}
	return v.result, summarize(damage)
}

type verification struct {
	*Repository
	VerifyOptions
	progress meter
	result   VerifyResult
	// unrecorded is the first failure to record damage.
	unrecorded error
}

func (v *verification) checker(ctx context.Context, volume catalog.Volume) (*verify.Checker, error) {
	return verify.New(ctx, volume, verify.Options{
		MetadataOnly: v.MetadataOnly, Record: !v.readOnly, Window: v.tuning.Window, Progress: v.progress.add,
	})
}

func (v *verification) backup(ctx context.Context) error {
	volume, m, damage := v.find(ctx, v.Ref)
	if damage != nil && (!fault.IsDamage(damage) || m.ID.IsZero()) {
		return damage
	}
	checker, err := v.checker(ctx, volume)
	if err != nil {
		return err
	}
	if v.Progress != nil && !v.MetadataOnly {
		v.progress.start(checker.Estimate(ctx, m))
	}
	if err := v.check(ctx, checker, m, damage); err != nil || v.result.Backups > 0 {
		return err
	}
	return fault.Errorf(ErrNotFound, "the backup %s was deleted while it was being verified", v.Ref)
}

func (v *verification) volumes(ctx context.Context) error {
	names, err := v.volumeNames(ctx, v.Ref.Volume)
	if err != nil {
		return err
	}
	for _, name := range names {
		volume := v.volume(name)
		// The packs are listed after the manifests, so each of theirs is in the listing.
		history, err := volume.History(ctx)
		if err != nil {
			return err
		}
		checker, err := v.checker(ctx, volume)
		if err != nil {
			return err
		}
		if !v.MetadataOnly {
			v.progress.update(func(p *Progress) { p.Done, p.Total = p.Total, p.Total+checker.Stored() })
		}
		err = history.Each(ctx, func(m catalog.Manifest, damage error) error { return v.check(ctx, checker, m, damage) })
		if err != nil {
			return err
		}
	}
	switch {
	case v.Ref.Volume == "":
		return v.sharedRecords(ctx)
	case v.result.Backups == 0:
		return fault.Errorf(ErrNotFound, "the volume %s has no backups", v.Ref.Volume)
	}
	return nil
}

// check verifies one backup, whose manifest is unreadable if damage is set.
func (v *verification) check(ctx context.Context, checker *verify.Checker, m catalog.Manifest, damage error) (err error) {
	finding := verify.Finding{Cause: damage}
	if damage == nil {
		if finding, err = checker.Check(ctx, m); err != nil || finding.Deleted {
			return err
		}
	}
	v.unrecorded = cmp.Or(v.unrecorded, finding.Unrecorded)
	v.result.Backups++
	v.result.BytesRead += finding.BytesRead
	if finding.Cause != nil {
		v.result.Damage = append(v.result.Damage, Damage{describe(checker.Volume, m).Ref, finding.Cause.Error(), byteRanges(finding.Lost, m.Size)})
	}
	return nil
}

func (v *verification) sharedRecords(ctx context.Context) error {
	_, damage, err := v.groups().List(ctx)
	if err != nil {
		return err
	}
	for _, err := range damage {
		v.result.Damage = append(v.result.Damage, Damage{Reason: err.Error()})
	}
	slots, err := v.ring.Slots(ctx)
	for _, s := range slots {
		if s.Created.IsZero() {
			v.result.Damage = append(v.result.Damage, Damage{Reason: fmt.Sprintf("the key slot %q is damaged", s.Name)})
		}
	}
	return err
}
