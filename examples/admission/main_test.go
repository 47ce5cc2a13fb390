package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/lease"
)

func TestSmallRequestsPassLargeOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, err := lease.New(options)
		if err != nil {
			t.Fatal(err)
		}
		defer queue.Close()
		get := func(target string, status int, body string, after time.Duration) {
			w, start := httptest.NewRecorder(), time.Now()
			routes(queue).ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
			if w.Code != status || !strings.Contains(w.Body.String(), body) || time.Since(start) != after {
				t.Errorf("%s: got %d %q after %v, want %d %q after %v", target, w.Code, w.Body, time.Since(start), status, body, after)
			}
		}
		go get("/query?rows=20000", http.StatusOK, "large pool, with 512 MiB", 20*time.Second)
		synctest.Wait()
		for range options.MaxWaiters {
			go get("/query?rows=1000", http.StatusServiceUnavailable, "timed out", options.Timeout)
		}
		synctest.Wait()
		get("/query?rows=1000", http.StatusTooManyRequests, "too many", 0)
		get("/query?rows=999", http.StatusOK, "small pool, with 64 MiB", 999*time.Millisecond)
		get("/query?rows=-1", http.StatusBadRequest, "rows", 0)
		get("/stats", http.StatusOK, `"Cost":20000`, 0)
		time.Sleep(time.Minute)
	})
}
