package vault

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

// A URL is s3://BUCKET/KEY?OPTIONS. The key stands for itself, with no escapes.
// One that ParseURL has accepted holds no secret, so it can be printed and saved.
type URL struct {
	Bucket, Key string
	options     string
}

var (
	scheme     = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9]*://`)
	bucketName = regexp.MustCompile(`^[\w.-]+$`)
	// Any other question mark is part of the key, or of a glob.
	optionsStart = regexp.MustCompile(`\?[\w-]+=`)
	optionNames  = []string{"endpoint", "region", "profile", "anonymous", "use_path_style", "ssetype", "kmskeyid"}
)

// IsURL tells a URL, of whatever scheme, from a path.
func IsURL(location string) bool { return scheme.MatchString(location) }

// ParseURL checks a URL. Its errors leave out whatever might be a secret.
func ParseURL(text string) (URL, error) {
	const keys = "keys go in $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY"
	var u URL
	rest, ok := strings.CutPrefix(text, "s3://")
	if !ok {
		return u, fmt.Errorf("%s... is not supported: want a path, or s3://BUCKET/KEY", scheme.FindString(text))
	}
	if at := optionsStart.FindStringIndex(rest); at != nil {
		rest, u.options = rest[:at[0]], rest[at[0]+1:]
	}
	if u.Bucket, u.Key, _ = strings.Cut(rest, "/"); !bucketName.MatchString(u.Bucket) {
		return URL{}, errors.New("s3:// must be followed by the name of a bucket; a server goes in ?endpoint= or $AWS_ENDPOINT_URL, and " + keys)
	}
	options, err := url.ParseQuery(u.options)
	if err != nil {
		return URL{}, fmt.Errorf("s3://%s: what follows the ? must be NAME=VALUE&NAME=VALUE", rest)
	}
	for name, values := range options {
		if !slices.Contains(optionNames, name) {
			return URL{}, fmt.Errorf("s3://%s: unknown option %.24q: want %s; %s", rest, name, strings.Join(optionNames, ", "), keys)
		} else if len(values) > 1 {
			return URL{}, fmt.Errorf("s3://%s: %s is given twice", rest, name)
		}
	}
	if e, err := url.Parse(options.Get("endpoint")); options.Has("endpoint") &&
		(err != nil || e.Scheme != "http" && e.Scheme != "https" || e.Host == "" || e.RawQuery != "" || strings.Contains(e.String(), "@")) {
		return URL{}, fmt.Errorf("s3://%s: the endpoint must be http://HOST:PORT or https://HOST:PORT; %s", rest, keys)
	}
	return u, nil
}

// At returns the URL of another key in the same bucket.
func (u URL) At(key string) URL {
	u.Key = key
	return u
}

func (u URL) String() string {
	if u.options == "" {
		return "s3://" + u.Bucket + "/" + u.Key
	}
	return "s3://" + u.Bucket + "/" + u.Key + "?" + u.options
}

// forDriver returns the bucket's URL as gocloud.dev takes it.
func (u URL) forDriver() string {
	options, _ := url.ParseQuery(u.options) // ParseURL has checked them
	if cmp.Or(options.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")) != "" {
		// Servers other than Amazon's seldom have a host name for each bucket, or regions,
		// and many reject the checksums that the SDK would add.
		options.Set("use_path_style", cmp.Or(options.Get("use_path_style"), "true"))
		options.Set("request_checksum_calculation", "when_required")
		options.Set("response_checksum_validation", "when_required")
		if cmp.Or(options.Get("region"), options.Get("profile"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), os.Getenv("AWS_PROFILE")) == "" {
			options.Set("region", "us-east-1")
		}
	}
	return "s3://" + u.Bucket + "?" + options.Encode()
}
