// Package state stores versioned JSON files in the state directory.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
)

// version is that of every file's format. Adding a field needs no new version.
const version = 1

type envelope struct {
	Version int             `json:"version"`
	CRC32   uint32          `json:"crc32"` // of Data, exactly as stored
	Data    json.RawMessage `json:"data"`
}

// Store holds one T.
type Store[T any] interface {
	Load() (T, error)
	Save(T) error
}

// Memory is a Store that ends with the process.
type Memory[T any] struct{ value T }

// Load returns the stored value.
func (m *Memory[T]) Load() (T, error) { return m.value, nil }

// Save replaces it.
func (m *Memory[T]) Save(value T) error {
	m.value = value
	return nil
}

// File is the path of a file that holds one T.
type File[T any] string

// Load returns the stored value. A missing file gives the zero value; so does
// a damaged one, with an error.
func (f File[T]) Load() (value T, err error) {
	text, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return value, nil
	} else if err != nil {
		return value, err
	}
	var (
		e       envelope
		decoded T
	)
	switch err = json.Unmarshal(text, &e); {
	case err != nil:
	case e.Version > version:
		return value, fmt.Errorf("%s is ignored: a newer lbctl wrote it, in format %d", f, e.Version)
	case e.Version != version || e.CRC32 != crc32.ChecksumIEEE(e.Data):
		err = errors.New("wrong checksum")
	default:
		err = json.Unmarshal(e.Data, &decoded)
	}
	if err != nil {
		return value, fmt.Errorf("%s is damaged and ignored (%w); lbctl will write it anew", f, err)
	}
	return decoded, nil
}

// Save replaces the file in one step: after a crash it is old or new, and whole.
func (f File[T]) Save(value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	// This is the envelope. Marshalling that would parse all of data again.
	text := fmt.Appendf(nil, `{"version":%d,"crc32":%d,"data":%s}`+"\n", version, crc32.ChecksumIEEE(data), data)
	if err := f.replace(text); err != nil {
		return fmt.Errorf("cannot save state (%w): make --state-dir writable and check its free space", err)
	}
	return nil
}

func (f File[T]) replace(text []byte) error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	next, err := os.OpenFile(f.next(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(text)
	if err = errors.Join(err, next.Sync(), next.Close()); err != nil {
		return err
	}
	return os.Rename(f.next(), string(f))
}

// Remove deletes the file, if it exists.
func (f File[T]) Remove() error { return errors.Join(os.RemoveAll(string(f)), os.RemoveAll(f.next())) }

func (f File[T]) next() string { return string(f) + ".next" }
