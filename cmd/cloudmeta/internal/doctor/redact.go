package doctor

import "regexp"

// identifying matches what a service's message may say about its owner, such as a
// resource name, an email address or an account number. It also matches anything
// long enough to be a credential that a proxy echoed.
var identifying = regexp.MustCompile(`arn:\S+|\S+@\S+|\b\d{12}\b|[\w+=-]{32,}[\w+=/.-]*`)

// redact hides what could identify the machine in text from the service.
func redact(text string) string { return identifying.ReplaceAllString(text, "*") }

// redactPaths hides the names that follow any provider's private directories in
// text. A colon that ends a path is kept.
func (x *exam) redactPaths(text string) string {
	for _, p := range x.Services {
		for _, dir := range p.About.PrivateDirs {
			name := regexp.MustCompile(`(` + regexp.QuoteMeta(dir) + `)[^/\s]*[^/\s:]`)
			text = name.ReplaceAllString(text, "${1}*")
		}
	}
	return text
}
