package imds

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A field that equal forgot would never appear in Update.Changed.
func TestEqualComparesEveryFieldButRaw(t *testing.T) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Event]()) {
		var changed Event
		switch v := reflect.ValueOf(&changed).Elem().FieldByIndex(field.Index); v.Kind() {
		case reflect.String:
			v.SetString("a")
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Int64:
			v.SetInt(1)
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		default:
			v.Set(reflect.ValueOf(time.Now()))
		}
		assert.Equal(t, field.Name == "Raw", changed.equal(Event{}), field.Name)
	}
}
