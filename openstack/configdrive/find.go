package configdrive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sort"
	"strings"
	"time"
)

// headStart is how long the first slow place has to itself before the next is
// tried beside it. Each further one gets half as long, so any number of
// blocked devices delays the search by less than twice this.
const headStart = 100 * time.Millisecond

// Find looks for the config drive of the machine whose root directory is host.
// A nil host is this machine. The host's devices must implement [io.ReaderAt],
// as the files of [os.DirFS] do. Find tries, in order:
//
//   - the mount points /mnt/config, /config-drive, /media/configdrive,
//     /var/config and /var/lib/cloud/seed/config_drive;
//   - /dev/disk/by-label/config-2 and CONFIG-2;
//   - every disk and partition in /sys/class/block, CD-ROMs first, for the
//     label config-2 in any case. Loop, RAM and floppy devices are left out.
//
// A place counts only if it has an openstack directory. One that is
// unreadable, damaged or blocked does not keep Find from a good drive
// elsewhere. With no good drive, Find waits for a blocked device until ctx
// ends.
//
// The error matches [ErrNoDrive] only if every place was ruled out. Otherwise
// it names the places that were not, and matches each one's cause, such as
// [fs.ErrPermission], [ErrMalformed] or the error of ctx.
func Find(ctx context.Context, host fs.FS) (*Drive, error) {
	if host == nil {
		host = localFS("/")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return find(ctx, cancel, host)
}

// find calls cancel to stop the other searches once one has succeeded.
func find(ctx context.Context, cancel context.CancelFunc, host fs.FS) (*Drive, error) {
	patience := headStart
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/4)
	}
	var (
		queue    = usualPlaces()
		outcomes = make(chan outcome)
		started  int
		running  int
		overdue  <-chan time.Time // nil unless the latest place has its head start
		misses   []outcome
	)
	for {
		// Asked once a turn: were ctx to end between two looks, the select below
		// would wait with nothing running.
		more := len(queue) > 0 && ctx.Err() == nil
		if !more && running == 0 {
			break
		}
		if more && overdue == nil {
			p, order := queue[0], started
			queue, started, running = queue[1:], started+1, running+1
			overdue = time.After(patience)
			go func() { outcomes <- search(ctx, host, p, order) }()
		}
		select {
		case <-overdue:
			overdue, patience = nil, patience/2
		case o := <-outcomes:
			running--
			if o.drive != nil {
				cancel()
				dismiss(outcomes, running)
				return o.drive, nil
			}
			if o.order == started-1 {
				overdue = nil
			}
			queue, misses = append(queue, o.more...), append(misses, o)
		}
	}
	if len(queue) > 0 {
		misses = append(misses, outcome{order: started, path: queue[0].path(), err: ctx.Err()})
	}
	return nil, notFound(misses)
}

// An outcome is what came of searching one place.
type outcome struct {
	finding
	order int
	path  string
	err   error // nil if there is a drive or the place was ruled out
}

func search(ctx context.Context, host fs.FS, p place, order int) outcome {
	o := outcome{order: order, path: p.path()}
	dev := deviceOn(host, p.name)
	if o.err = admit(ctx, dev); o.err == nil {
		o.finding, o.err = await(ctx, dev, func() (finding, error) { return p.probe(host, p) }, func(f finding) {
			if f.drive != nil {
				f.drive.discard()
			}
		})
	}
	if isAbsent(o.err) {
		o.err = nil
	}
	return o
}

// dismiss collects n canceled searches and closes any drive that they found.
func dismiss(outcomes <-chan outcome, n int) {
	for range n {
		if o := <-outcomes; o.drive != nil {
			go o.drive.Close() // may have to wait for the device
		}
	}
}

func notFound(misses []outcome) error {
	sort.Slice(misses, func(i, j int) bool { return misses[i].order < misses[j].order })
	var failures searchError
	var noNode int
	for _, o := range misses {
		if o.err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", o.path, withoutPath(o.err)))
		}
		if o.noNode {
			noNode++
		}
	}
	switch {
	case len(failures) > 0:
		return failures
	case noNode > 0:
		return fmt.Errorf("%w is mounted or labeled config-2, but /dev lacks %d of the block devices (in a container, pass the device in or mount the drive)", ErrNoDrive, noNode)
	default:
		return fmt.Errorf("%w is mounted or labeled config-2", ErrNoDrive)
	}
}

// A searchError holds the failure at each place that could not be ruled out.
type searchError []error

func (e searchError) Unwrap() []error { return e }

func (e searchError) Error() string {
	const maxShown = 8
	var causes []string
	for _, err := range e[:min(len(e), maxShown)] {
		causes = append(causes, err.Error())
	}
	if len(e) > maxShown {
		causes = append(causes, fmt.Sprintf("and %d more", len(e)-maxShown))
	}
	text := "looking for a config drive: " + strings.Join(causes, "; ")
	if errors.Is(e, fs.ErrPermission) {
		text += " (reading a device takes root, or group cdrom or disk)"
	}
	return text
}
