package configdrive

const pageSize = 2048

var zeroPage [pageSize]byte

// A sparseImage is an image in memory that does not store pages of zeros.
// It is safe for concurrent reads once nothing more is appended.
type sparseImage struct {
	pages map[int64]*[pageSize]byte
	size  int64
}

func (s *sparseImage) append(p []byte) {
	for len(p) > 0 {
		index, within := s.size/pageSize, int(s.size%pageSize)
		n := min(len(p), pageSize-within)
		if !allZero(p[:n]) {
			if s.pages == nil {
				s.pages = map[int64]*[pageSize]byte{}
			}
			if s.pages[index] == nil {
				s.pages[index] = new([pageSize]byte)
			}
			copy(s.pages[index][within:], p[:n])
		}
		p, s.size = p[n:], s.size+int64(n)
	}
}

// ReadAt returns zeros past the end. The image that wraps s enforces the size.
func (s *sparseImage) ReadAt(p []byte, off int64) (n int, _ error) {
	for n < len(p) {
		at := off + int64(n)
		page := s.pages[at/pageSize]
		if page == nil {
			page = &zeroPage
		}
		n += copy(p[n:], page[at%pageSize:])
	}
	return n, nil
}
