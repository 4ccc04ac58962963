package job

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/windows"
)

// Run runs the job and returns its exit code. Windows has no signals, so the job
// gets Ctrl-Break for every one but "kill".
func Run(j Job) (int, error) {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	cmd := j.command()
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	j.OnStart()
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for {
		select {
		case err := <-exited:
			if cmd.ProcessState == nil {
				return 0, err
			}
			return cmd.ProcessState.ExitCode(), nil
		case <-interrupts:
		case <-j.Notices:
			if j.Signal == "kill" {
				_ = cmd.Process.Kill()
			}
		}
		_ = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, uint32(cmd.Process.Pid))
	}
}
