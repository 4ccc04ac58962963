package firmware_test

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/internal/firmware"
)

func TestOnlyTheStartOfALongFileIsRead(t *testing.T) {
	host := fstest.MapFS{"sys/class/dmi/id/sys_vendor": {Data: []byte(strings.Repeat("x", 1<<20))}}
	assert.Len(t, firmware.Read(host).SysVendor, 256)
}
