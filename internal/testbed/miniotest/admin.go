package miniotest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"

	"github.com/minio/minio-go/v7/pkg/signer"
)

// Admin makes one call to MinIO's admin API, behind the driver's back.
func (s *Server) Admin(ctx context.Context, method, call string, query url.Values, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.URL+"/minio/admin/v3/"+call+"?"+query.Encode(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(body)
	request.Header.Set("X-Amz-Content-Sha256", hex.EncodeToString(sum[:]))
	response, err := (&http.Client{Transport: s.Transport}).Do(signer.SignV4(*request, s.AccessKey, s.SecretKey, "", Region))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", call, response.Status, answer)
	}
	return answer, err
}

// Users returns the name of every user, from the server's own files.
func (s *Server) Users() ([]string, error) { return s.identities("users") }

// Policies returns the name of every policy that is not built in, from the server's own files.
func (s *Server) Policies() ([]string, error) { return s.identities("policies") }

func (s *Server) identities(kind string) ([]string, error) {
	files, err := filepath.Glob(filepath.Join(s.dir, "data", ".minio.sys", "config", "iam", kind, "*", "*.json", "xl.meta"))
	var names []string
	for _, file := range files {
		names = append(names, filepath.Base(filepath.Dir(filepath.Dir(file))))
	}
	return names, err
}
