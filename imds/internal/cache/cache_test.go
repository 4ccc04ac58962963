package cache

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnEntryIsKeptPastItsFreshness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cell Cell[string]
		entry := &Entry[string]{Value: "a", RefreshAt: time.Now().Add(time.Minute)}
		assert.True(t, cell.StoreIfEmpty(entry))
		assert.False(t, cell.StoreIfEmpty(&Entry[string]{Value: "b"}))
		assert.Same(t, entry, cell.Fresh())

		time.Sleep(time.Minute)
		assert.Nil(t, cell.Fresh())
		assert.Same(t, entry, cell.Load())
	})
}

func TestCallersShareARefreshAndItsPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cell Cell[string]
		errDown := errors.New("down")
		first, started := cell.Refresh(time.Second)
		require.True(t, started)

		joined, started := cell.Refresh(time.Minute)
		assert.False(t, started)
		assert.Same(t, first, joined)
		cell.Refresh(time.Second)
		assert.Equal(t, time.Minute, first.State().TimeLimit, "the most patient caller sets the budget")

		first.Finish(nil, errDown, time.Minute)
		_, started = cell.Refresh(0)
		assert.False(t, started, "it is pausing")

		time.Sleep(time.Minute)
		second, started := cell.Refresh(0)
		require.True(t, started)
		assert.ErrorIs(t, second.PreviousErr, errDown)

		second.Finish(nil, errDown, time.Minute)
		cell.Store(&Entry[string]{})
		third, started := cell.Refresh(0)
		assert.True(t, started, "a new value ends the pause")
		assert.NoError(t, third.PreviousErr)
	})
}

func TestTheLeastRecentlyUsedKeyIsDropped(t *testing.T) {
	var m Map[int]
	cell := func(key int) *Cell[int] { return m.Cell(fmt.Append(nil, key)) }
	for key := range maxKeys {
		cell(key).Store(&Entry[int]{Value: key})
	}
	cell(0)
	cell(maxKeys)
	assert.Len(t, m.cells, maxKeys)
	assert.NotNil(t, cell(0).Load())
	assert.NotNil(t, cell(2).Load())
	assert.Nil(t, cell(1).Load())
}
