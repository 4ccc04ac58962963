// Package demo replays known incidents on the emulator, with the real client.
package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

// sceneLimit ends a scene that has gone wrong. A good one takes a few seconds.
const sceneLimit = 15 * time.Second

// A Scene is the record of one replay.
type Scene struct {
	Title string `json:"title"`
	OK    bool   `json:"ok"`
	Steps []Step `json:"steps"`
}

// A Step is something that the service did, or that the handler saw.
type Step struct {
	AtMS  float64 `json:"at_ms"`
	Actor string  `json:"actor"` // "service" or "handler"
	Text  string  `json:"text"`
	// Unexpected is set if the handler should have seen something else.
	Unexpected bool `json:"unexpected"`
}

type script struct {
	title string
	play  func(context.Context, *stage)
}

// Run plays every scene and writes their timelines to w. Scenes run side by side
// and are written in order, so the first is live and the rest follow quickly.
//
// The library reads its variables from the process's environment, so Run takes
// them out of it until it returns.
func Run(ctx context.Context, w io.Writer, style term.Style, trace *imds.Trace) []Scene {
	defer hideVariables()()
	const disable = "AWS_EC2_METADATA_DISABLED"
	_ = os.Setenv(disable, "true") // if this fails, so does the scene
	disabled := aws.Provider(nil)
	_ = os.Unsetenv(disable)

	return play(ctx, w, style, trace, []script{
		{"A Spot notice arrives: one handler, three clouds, no configuration", spotNotices},
		{"From a notice to a drain, and back when the notice is withdrawn", drainAndRestore},
		{"Incident 1, Azure: a timeout was reported as an eviction", slowEvents},
		{"Incident 2, AWS: a handler crashed when its token failed", func(ctx context.Context, s *stage) { lostToken(ctx, s, disabled) }},
		{"Incident 3, Azure: an error was read as \"this node has no address\"", lostAddress},
		{"Incident 3, OpenStack: the same, on a cold start", configDrive},
		{"Incident 4, Azure: new nodes stayed NotReady", slowBoot},
		{"Incident 5, Azure: DNS failed after a reboot", noDNS},
	})
}

// hideVariables unsets the variables that would affect the scenes' clients.
func hideVariables() (restore func()) {
	prefixes := []string{
		"CLOUDMETA_", "AWS_", "ECS_", "AZURE_", "IDENTITY_", "MSI_", "WEBSITE_", "CONTAINER_APP_",
		"GCE_METADATA_", "GAE_", "K_", "CLOUD_RUN_", "FUNCTION_TARGET",
	}
	hidden := make(map[string]string)
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		for _, prefix := range prefixes {
			if strings.HasPrefix(strings.ToUpper(name), prefix) && os.Unsetenv(name) == nil {
				hidden[name] = value
			}
		}
	}
	return func() {
		for name, value := range hidden {
			_ = os.Setenv(name, value) // it was there before
		}
	}
}

func play(ctx context.Context, w io.Writer, style term.Style, trace *imds.Trace, scripts []script) []Scene {
	var running sync.WaitGroup
	defer running.Wait()
	stages := make([]*stage, len(scripts))
	for i, script := range scripts {
		s := &stage{start: time.Now(), trace: trace, steps: make(chan Step, 64)}
		stages[i] = s
		running.Go(func() {
			defer close(s.steps)
			defer s.close()
			ctx, cancel := context.WithTimeout(ctx, sceneLimit)
			defer cancel()
			script.play(ctx, s)
		})
	}

	fmt.Fprintln(w, "The real client against emulated clouds; nothing leaves this process.")
	var scenes []Scene
	for i, s := range stages {
		scene := Scene{Title: scripts[i].title, OK: true, Steps: []Step{}}
		if ctx.Err() == nil {
			fmt.Fprintf(w, "\n%s\n", style.Paint(term.Bold, scene.Title))
		}
		for step := range s.steps {
			scene.OK, scene.Steps = scene.OK && !step.Unexpected, append(scene.Steps, step)
			if ctx.Err() == nil { // once it has ended every call fails, through no fault of the client
				writeStep(w, style, step)
			}
		}
		if ctx.Err() == nil {
			scenes = append(scenes, scene)
		}
	}
	return scenes
}

func writeStep(w io.Writer, style term.Style, step Step) {
	color, actor, text := term.Yellow, step.Actor, term.Escape(step.Text)
	if step.Unexpected {
		color, text = term.Red, "UNEXPECTED: "+text
	} else if actor == "handler" {
		color = term.Green
	}
	at := fmt.Sprintf("%5.1fs", step.AtMS/1000)
	fmt.Fprintf(w, "%s  %s  %s\n", style.Paint(term.Dim, at), style.Paint(color, actor), term.Wrap(text, len(at)+len(actor)+4))
}
