package configdrive

const pageSize = 2048

var blankPage [pageSize]byte

// sparse is an image in memory that stores only the pages that are not blank.
// It is safe for concurrent reads once nothing more is appended.
type sparse struct {
	pages map[int64]*[pageSize]byte
	size  int64
}

func (s *sparse) append(p []byte) {
	for len(p) > 0 {
		index, within := s.size/pageSize, int(s.size%pageSize)
		n := min(len(p), pageSize-within)
		if !isBlank(p[:n]) {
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

// ReadAt gives zeros past the end: the image around s enforces its size.
func (s *sparse) ReadAt(p []byte, off int64) (n int, _ error) {
	for n < len(p) {
		at := off + int64(n)
		page := s.pages[at/pageSize]
		if page == nil {
			page = &blankPage
		}
		n += copy(p[n:], page[at%pageSize:])
	}
	return n, nil
}
