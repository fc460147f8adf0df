// Command floor is the least that can bring an endpoint change to the kernel: one watch,
// and one IPVS call for each event.
//
//	floor KUBECONFIG SERVICE VIP
package main

import (
	"context"
	"log"
	"net"
	"os"

	moby "github.com/moby/ipvs"
	"golang.org/x/sys/unix"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discovery "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/tools/clientcmd"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	client, kernel := must(discovery.NewForConfig(must(clientcmd.BuildConfigFromFlags("", os.Args[1])))), must(moby.New(""))
	service := &moby.Service{AddressFamily: unix.AF_INET, Protocol: unix.IPPROTO_TCP, Address: net.ParseIP(os.Args[3]), Port: 80, Netmask: 0xffffffff}
	watch := must(client.EndpointSlices("default").Watch(context.Background(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + os.Args[2]}))
	for event := range watch.ResultChan() {
		endpoints := event.Object.(*discoveryv1.EndpointSlice).Endpoints
		backend := &moby.Destination{Address: net.ParseIP(endpoints[len(endpoints)-1].Addresses[0]), Port: 8080, Weight: 1}
		if err := kernel.NewDestination(service, backend); err != nil {
			log.Print(err)
		}
	}
}
