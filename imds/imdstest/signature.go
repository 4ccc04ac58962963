package imdstest

import (
	"encoding/asn1"
	"encoding/base64"
	"strings"
)

// unsignedPKCS7 returns, in base64, a PKCS #7 SignedData that holds the payload
// and has no signer.
func unsignedPKCS7(payload string) string {
	type data struct {
		Type    asn1.ObjectIdentifier
		Content []byte `asn1:"explicit,tag:0"`
	}
	type signedData struct {
		Version int
		Digests []int `asn1:"set"`
		Data    data
		Signers []int `asn1:"set"`
	}
	der, _ := asn1.Marshal(struct { // these types always encode
		Type    asn1.ObjectIdentifier
		Content signedData `asn1:"explicit,tag:0"`
	}{
		Type: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 2},
		Content: signedData{
			Version: 1,
			Data:    data{asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}, []byte(payload)},
		},
	})
	return base64.StdEncoding.EncodeToString(der)
}

// wrapLines breaks text into lines of a width.
func wrapLines(text string, width int) string {
	var out strings.Builder
	for ; len(text) > width; text = text[width:] {
		out.WriteString(text[:width] + "\n")
	}
	return out.String() + text
}
