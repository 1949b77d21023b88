package backup

import (
	"cmp"
	"context"
	"slices"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/folder"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/pack"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/scan"
)

// carryShare is the part of a volume's data that one backup may carry out of half-dead packs.
const carryShare = 50

type usage struct {
	pack.Pack
	live int64
}

// survey reads the parent's whole map, which also proves it readable, and decides which of its packs
// this backup stops using. It shows every extent to see.
func (w writer) survey(ctx context.Context, p plan, damaged map[folder.ObjectID]int64, see func(pack.Extent)) (map[folder.ObjectID]scan.Treatment, error) {
	packs := map[folder.ObjectID]*usage{}
	var live int64
	err := w.maps.Walk(ctx, p.parent.Map(), func(e pack.Extent) error {
		u := packs[e.Pack.ID]
		if u == nil {
			u = &usage{Pack: *e.Pack}
			packs[e.Pack.ID] = u
		}
		u.live += e.Len()
		live += e.Len()
		see(e)
		return nil
	})
	if err != nil {
		return nil, err
	}

	treatments := map[folder.ObjectID]scan.Treatment{}
	var halfDead []*usage
	for id, u := range packs {
		switch _, isDamaged := damaged[id]; {
		case isDamaged:
			treatments[id] = scan.Heal
		case u.LockedUntil < w.lock.deadline():
			treatments[id] = scan.Carry
		case 2*u.live < u.Blocks:
			halfDead = append(halfDead, u)
		}
	}
	// The emptiest packs free the most for the least.
	slices.SortFunc(halfDead, func(a, b *usage) int {
		return cmp.Or(cmp.Compare(a.live*b.Blocks, b.live*a.Blocks), a.ID.Compare(b.ID))
	})
	budget := max(w.MinCarryBlocks, live/carryShare)
	for _, u := range halfDead {
		if u.live <= budget {
			budget -= u.live
			treatments[u.ID] = scan.Carry
		}
	}
	return treatments, nil
}
