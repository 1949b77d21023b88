package mover

import (
	"context"
	"errors"
	"strings"

	"github.com/cistern-storage/cistern/driver/blockstore"
)

// maintain succeeds when it finds damage: that is a result, and no reason to run again.
func (m *mover) maintain(ctx context.Context, repository *blockstore.Repository) error {
	var pruneErr error
	if m.order.Maintain.Prune {
		_, pruneErr = repository.Prune(ctx, blockstore.PruneOptions{ReaderDelay: blockstore.DefaultReaderDelay})
		if pruneErr != nil && !errors.Is(pruneErr, blockstore.ErrDamaged) {
			return pruneErr
		}
	}
	verified, err := repository.Verify(ctx, blockstore.VerifyOptions{MetadataOnly: !m.order.Maintain.ReadData, Progress: m.report})
	if err != nil && !errors.Is(err, blockstore.ErrDamaged) {
		return err
	}
	if len(verified.Damage) == 0 {
		// Damage that belongs to no backup must not pass for a clean result.
		if err := errors.Join(pruneErr, err); err != nil {
			return err
		}
	}
	var records []string
	seen := map[blockstore.Ref]bool{}
	for _, damage := range verified.Damage {
		switch {
		case damage.Backup == blockstore.Ref{}:
			records = append(records, damage.Reason)
		case !seen[damage.Backup]:
			seen[damage.Backup] = true
			m.result.DamagedNames = append(m.result.DamagedNames, damage.Backup.String())
			m.result.DamagedIDs = append(m.result.DamagedIDs, damage.Backup.ID)
		}
	}
	m.result.Checked, m.result.Damaged, m.result.DamagedRecords = verified.Backups, len(seen), strings.Join(records, "; ")
	return nil
}
