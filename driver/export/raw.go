package export

// rawEncoder writes the volume byte for byte.
type rawEncoder struct {
	up  *upload
	src Source
}

func (e *rawEncoder) data(offset int64, p []byte) error {
	if err := e.up.padTo(offset); err != nil {
		return err
	}
	return e.up.append(p, e.src, offset)
}

func (e *rawEncoder) finish() error { return e.up.padTo(e.src.Size()) }
