// Sends a line to a port, with no library and no environment to guide it: static ADDRESS PORT TEXT
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
  struct sockaddr_in place = {.sin_family = AF_INET, .sin_port = htons(atoi(words[2]))};
  inet_pton(AF_INET, words[1], &place.sin_addr);
  struct sockaddr_in before = place;
  char answer[200];
  int link = socket(AF_INET, SOCK_STREAM, 0);
  if (connect(link, (struct sockaddr *)&place, sizeof place) || memcmp(&place, &before, sizeof place)) return 1;
  write(link, words[3], strlen(words[3]));
  ssize_t size = read(link, answer, sizeof answer);
  return size > 0 && write(1, answer, size) < 0;
}
