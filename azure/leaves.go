package azure

import (
	"path"
	"slices"
	"strings"
)

// leaves names the instance document's fields that hold one value. The service
// refuses such a field unless it is asked for as text, but as text an object is only
// a list of its keys. A leaf that is missing here costs a second request, of the
// five a second that the whole VM has.
const leaves = `azEnvironment customData evictionPolicy isHostCompatibilityLayerVm licenseType
	location name offer osType physicalZone placementGroupId platformFaultDomain
	platformSubFaultDomain platformUpdateDomain priority provider publisher
	resourceGroupName resourceId sku subscriptionId tags userData version vmId
	vmScaleSetName vmSize zone
	adminUsername computerName disablePasswordAuthentication id keyData path product value
	address macAddress prefix privateIpAddress publicIpAddress`

func isKnownLeaf(p string) bool { return slices.Contains(strings.Fields(leaves), path.Base(p)) }
