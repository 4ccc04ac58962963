package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/demo"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
)

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Replay five real incidents against the client",
		Long: `Replay five publicly reported incidents on the built-in emulator, and show what
the service did and what a handler using the real client saw. It takes a few
seconds, needs no cloud or network, and fails if a scene comes out wrong.`,
		Example: `  cloudmeta demo`,
		RunE: a.run(commandSpec{stopWithReader: true}, func(ctx context.Context, _ []string) error {
			var timeline io.Writer = a.stdout
			if a.wantsJSON() {
				timeline = io.Discard
			}
			start := time.Now()
			scenes := demo.Run(ctx, timeline, a.stdout.style, a.options().Trace)
			switch {
			case interrupted(ctx):
				return a.interruptError(ctx)
			case ctx.Err() != nil:
				return &failure.Failure{Kind: "timeout", Message: "the demo did not end within --timeout", Hint: "allow it 20s"}
			}
			return a.concludeDemo(scenes, time.Since(start))
		}),
	}
}

func (a *app) concludeDemo(scenes []demo.Scene, took time.Duration) error {
	var err error
	wrong := 0
	for _, scene := range scenes {
		if !scene.OK {
			wrong++
		}
	}
	if wrong > 0 {
		err = fmt.Errorf("%d of %d scenes did not come out as they should", wrong, len(scenes))
	}
	if a.wantsJSON() {
		a.printJSON(struct {
			OK     bool         `json:"ok"`
			Scenes []demo.Scene `json:"scenes"`
			errorJSON
		}{err == nil, scenes, errorJSON{failure.Of(err)}})
	} else if err == nil {
		a.stdout.printf("\n%s\nNext: cloudmeta doctor on a cloud machine, or cloudmeta emulate --help here.\n",
			a.stdout.style.Paint(term.Bold, fmt.Sprintf("All %d scenes came out as they should, in %s.", len(scenes), term.Duration(took))))
	}
	return a.failIfPartial(err)
}
