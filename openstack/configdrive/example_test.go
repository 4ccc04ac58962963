package configdrive_test

import (
	"context"
	"fmt"
	"time"

	"github.com/cloudmeta/cloudmeta/openstack/configdrive"
)

func ExampleOpen() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	drive, err := configdrive.Open(ctx, "testdata/openstacksdk.iso.gz.b64")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer drive.Close()

	userData, err := drive.ReadFileContext(ctx, "openstack/latest/user_data")
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Printf("%s", userData)
	// Output: #cloud-config
}
